// Threads, and who wakes whom.
#include <atomic>
#include <filesystem>
#include <fstream>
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

/// One end of a ping-pong that waits in a different way each time. It never retransmits, so a lost
/// wake-up stops the game for good.
class FicklePlayer {
public:
    FicklePlayer(const Device& device, const SideChannel& other, unsigned seed)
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
        FicklePlayer player(device, test, seed + 1);
        for (std::uint64_t round = 1; round <= rounds; ++round) {
            player.await(round);
            player.serve(round);
        }
        test.meet();
    });
    FicklePlayer player(device, peer, seed);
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
