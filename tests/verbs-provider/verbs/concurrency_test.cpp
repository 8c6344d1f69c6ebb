// Threads, and who wakes whom.
#include <sys/mman.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <future>
#include <random>
#include <thread>

#include "tests/verbs-provider/verbs/support.hpp"

namespace softhca::tests {
namespace {

using namespace std::chrono_literals;

class Threads : public VerbsTest {
protected:
    static constexpr unsigned threads = 6;
    static constexpr unsigned rounds = 300;

    static void in_parallel(const std::function<void(unsigned)>& body) {
        std::vector<std::jthread> all(threads);
        for (unsigned thread = 0; thread < threads; ++thread)
            all[thread] = std::jthread(body, thread);
    }
};

TEST_F(Threads, SharingAQpPollEachCompletionOnce) {
    const Pair pair(device);
    std::vector<std::atomic<int>> sent(threads * rounds), received(threads * rounds);
    in_parallel([&](unsigned thread) {
        for (unsigned id = thread * rounds; id < (thread + 1) * rounds; ++id) {
            pair.b.receive();
            pair.a.post({IBV_WR_SEND_WITH_IMM, {}, {}, id, IBV_SEND_SIGNALED, id});
            ++sent.at(pair.a.next().wr_id);
            ++received.at(pair.b.next().imm_data);
        }
    });
    for (unsigned id = 0; id < sent.size(); ++id) {
        ASSERT_TRUE(sent[id] == 1 && received[id] == 1) << "request " << id;
    }
}

TEST_F(Threads, WithQpsOfTheirOwnCountTogetherWhileObjectsComeAndGo) {
    Buffer counter(device, 8);
    in_parallel([&](unsigned) {
        for (unsigned life = 0; life < rounds / 10; ++life) {
            const Pair pair(device);
            const Buffer old(device, 8);
            Request add{IBV_WR_ATOMIC_FETCH_AND_ADD, {old.all()}, counter.remote()};
            add.compare_add = 1;
            for (int i = 0; i < 10; ++i) ASSERT_THAT(pair.a.perform(add), Succeeded());
        }
    });
    EXPECT_EQ(counter.word(), threads * rounds);
}

/// Keeps a thread inside ibv_post_send until release(). Its inline data lies on a protected page,
/// and the handler of the fault waits.
class HeldSender {
public:
    explicit HeldSender(const Pair& pair) {
        struct sigaction action {};
        action.sa_handler = [](int) {
            for (is_held = true; is_held;) std::this_thread::sleep_for(1ms);
        };
        sigaction(SIGSEGV, &action, &saved_);
        pair.b.receive();
        const ibv_sge data{reinterpret_cast<std::uintptr_t>(page_), 8, 0};
        thread_ = std::jthread([&pair, data] {
            pair.a.post({IBV_WR_SEND, {data}, {}, 0, IBV_SEND_INLINE});
        });
        EXPECT_TRUE(eventually([] { return is_held.load(); }));
    }
    HeldSender(const HeldSender&) = delete;
    ~HeldSender() { munmap(page_, 1); }

    void release() {
        mprotect(page_, 1, PROT_READ);
        is_held = false;
        thread_.join();
        sigaction(SIGSEGV, &saved_, nullptr);
    }

private:
    static inline std::atomic<bool> is_held = false;
    void* page_ = mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct sigaction saved_ {};
    std::jthread thread_;
};

class ThreadInsideTheDataPath : public VerbsTest {
protected:
    // The first message opens the ring, for which traffic does stop.
    void SetUp() override { ASSERT_THAT(pair.a.perform({IBV_WR_RDMA_WRITE}), Succeeded()); }

    Pair pair{device};
};

TEST_F(ThreadInsideTheDataPath, HoldsUpNeitherAddressHandlesNorRegistrations) {
    ibv_ah_attr path = pair.a.query().ah_attr;
    HeldSender sender(pair);
    auto registered = std::async(std::launch::async, [&] {
        own(ibv_create_ah(device.pd.get(), &path)).reset();
        return std::make_unique<Buffer>(device, 64);
    });
    EXPECT_EQ(registered.wait_for(default_limit), std::future_status::ready);
    sender.release();
    registered.get();
}

TEST_F(ThreadInsideTheDataPath, HoldsUpADeregistrationSinceItMayBeUsingTheMemory) {
    Buffer buffer(device, 64);
    HeldSender sender(pair);
    const auto deregistered = std::async(std::launch::async, [&] { buffer.mr.reset(); });
    EXPECT_EQ(deregistered.wait_for(50ms), std::future_status::timeout);
    sender.release();
}

// ibv_create_ah stands in for traffic here. It takes the object lock shared as the data path does,
// but none of the queues' locks, which the held sender may have.
TEST_F(ThreadInsideTheDataPath, LetsOthersInWhileADeregistrationWaitsForIt) {
    ibv_ah_attr path = pair.a.query().ah_attr;
    Buffer buffer(device, 64);
    HeldSender sender(pair);
    const auto deregistered = std::async(std::launch::async, [&] { buffer.mr.reset(); });
    EXPECT_EQ(deregistered.wait_for(50ms), std::future_status::timeout);

    // A thread that shares the sender's stripe of the lock has to wait, so we try several.
    std::atomic<bool> has_entered = false;
    std::vector<std::jthread> others;
    while (!has_entered && others.size() < 100) {
        others.emplace_back([&] {
            // Many times, since a reader can slip past a waiting writer now and then.
            for (int i = 0; i < 500; ++i) own(ibv_create_ah(device.pd.get(), &path)).reset();
            has_entered = true;
        });
        std::this_thread::sleep_for(50ms);
    }
    EXPECT_TRUE(has_entered);
    sender.release();
}

/// One end of a ping-pong that waits in a different way each time. It never retransmits, so a lost
/// wake-up stops the game for good.
class PingPongEnd {
public:
    PingPongEnd(const Device& device, const SideChannel& other, unsigned seed)
        : channel_(own(ibv_create_comp_channel(device.context.get()))),
          inbox_(device, size),
          outbox_(device, size),
          qp_(device, {.channel = channel_.get(), .timeout = 0}),
          random_(seed) {
        other.connect(qp_);
        for (int i = 0; i < 8; ++i) qp_.receive();
        other.tell(inbox_.remote());
        remote_ = other.hear<Remote>();
    }

    void serve(std::uint64_t round) {
        if (random_() % 4 == 0) std::this_thread::sleep_for(1us * (random_() % 200));
        if (random_() % 64 == 0) std::this_thread::sleep_for(2ms);
        const std::size_t length = random_() % 16 == 0 ? size : 8;
        outbox_.word(last_word) = round;
        qp_.post({IBV_WR_RDMA_WRITE_WITH_IMM,
                  {outbox_.part(size - length, length)},
                  {remote_.address + size - length, remote_.key}});
        ++sends_owed_;
    }

    void await(std::uint64_t round) {
        const auto way = random_() % 3;
        if (way == 0) watch_memory(round);
        while (receives_ < round || sends_owed_ > 0) {
            const ibv_wc completion = way == 1 ? sleep_on_channel() : qp_.next();
            must(completion.status == IBV_WC_SUCCESS ? 0 : EIO, "a completion");
            if (completion.opcode == IBV_WC_RDMA_WRITE) {
                --sends_owed_;
            } else {
                ++receives_;
                qp_.receive();
            }
        }
    }

private:
    static constexpr std::size_t size = 600'000;  ///< more than a ring holds
    static constexpr std::size_t last_word = size / 8 - 1;

    void watch_memory(std::uint64_t round) {
        const auto deadline = std::chrono::steady_clock::now() + default_limit;
        while (std::atomic_ref(inbox_.word(last_word)).load() < round) {
            if (std::chrono::steady_clock::now() > deadline) must(ETIMEDOUT, "watching memory");
            std::this_thread::sleep_for(20us);
        }
    }

    ibv_wc sleep_on_channel() {
        for (ibv_wc completion{};; next_cq_event(channel_.get())) {
            must(ibv_req_notify_cq(qp_.cq, 0), "ibv_req_notify_cq");
            if (ibv_poll_cq(qp_.cq, 1, &completion) == 1) return completion;
        }
    }

    Handle<ibv_comp_channel> channel_;
    Buffer inbox_;
    Buffer outbox_;
    Qp qp_;
    Remote remote_;
    std::minstd_rand random_;
    std::uint64_t receives_ = 0;
    unsigned sends_owed_ = 0;
};

using WakeUps = VerbsTest;

// --gtest_random_seed varies the game.
TEST_F(WakeUps, NoneIsLostHoweverEachSideWaits) {
    constexpr std::uint64_t rounds = is_sanitized ? 300 : 2000;
    const unsigned seed = 2 * GTEST_FLAG_GET(random_seed) + 1;
    Peer peer([&](const SideChannel& test) {
        PingPongEnd player(device, test, seed + 1);
        for (std::uint64_t round = 1; round <= rounds; ++round) {
            player.await(round);
            player.serve(round);
        }
        test.meet();
    });
    PingPongEnd player(device, peer, seed);
    for (std::uint64_t round = 1; round <= rounds; ++round) {
        player.serve(round);
        player.await(round);
    }
    peer.meet();
    EXPECT_EQ(peer.wait(), 0);
}

/// Its state and context switches, as the kernel lists them.
std::string activity_of_progress_thread() {
    std::string activity;
    for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
        std::ifstream status(task.path() / "status");
        std::string line;
        if (!std::getline(status, line) || line != "Name:\tsofthca") continue;
        while (std::getline(status, line)) {
            if (line.starts_with("State") || line.find("ctxt") != std::string::npos) {
                activity += line;
            }
        }
    }
    return activity;
}

TEST_F(WakeUps, ProgressThreadOfAnIdleConnectionSleepsUndisturbed) {
    const Pair pair(device, {.timeout = 14});
    for (int i = 0; i < 100; ++i) ASSERT_THAT(pair.a.perform({IBV_WR_RDMA_WRITE}), Succeeded());
    EXPECT_TRUE(eventually([] {
        const std::string before = activity_of_progress_thread();
        std::this_thread::sleep_for(200ms);
        return before.find("sleeping") != std::string::npos &&
               activity_of_progress_thread() == before;
    }));
}

}  // namespace
}  // namespace softhca::tests
