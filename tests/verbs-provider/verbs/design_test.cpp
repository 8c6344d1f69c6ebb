// Shaped links, and the schemes for congestion and loss, under a real program.

#include <list>
#include <thread>

#include "tests/verbs-provider/verbs/support.hpp"

namespace softhca::tests {
namespace {

/// Returns how long it took.
std::chrono::nanoseconds write_intact(std::size_t size, ibv_qp_type type = IBV_QPT_RC) {
    const Device device;
    Buffer source(device, size);
    const Buffer target(device, size);
    source.fill();
    const Pair pair(device, {.timeout = 14, .type = type});
    pair.b.receive();
    const auto start = std::chrono::steady_clock::now();
    EXPECT_THAT(pair.a.perform({IBV_WR_RDMA_WRITE_WITH_IMM, {source.all()}, target.remote()}),
                Succeeded());
    EXPECT_THAT(pair.b.next(), Succeeded());
    EXPECT_EQ(target.bytes, source.bytes);
    return std::chrono::steady_clock::now() - start;
}

TEST(Shaping, NothingPassesFasterThanTheRateOrOutOfOrderUnderJitter) {
    if (rerun_with({"--fault", "rate=100 Mbit/s", "--fault", "delay=1ms,jitter=1ms"})) return;
    for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UC}) {
        EXPECT_GE(write_intact(250'000, type), std::chrono::milliseconds(20));
    }
    EXPECT_EQ(hw_counter("out_of_sequence"), 0);
}

TEST(Shaping, AFullQueueDropsAndSelectiveRepeatResendsOnlyThat) {
    if (rerun_with(
            {"--fault", "rate=10Mb/s,queue=12kB", "--recovery", "Selective_Repeat, window=16"}))
        return;
    write_intact(64 * 1024);
    EXPECT_GT(hw_counter("injected_faults"), 0);
    EXPECT_GE(hw_counter("retrans_pkts"), hw_counter("injected_faults"));
    EXPECT_GT(hw_counter("out_of_sequence"), 0);
    EXPECT_EQ(hw_counter("packet_seq_err"), 0);  // the responder has seen them in order
}

TEST(Shaping, AQueueThatMarksMakesDcqcnSendAndHeedNotifications) {
    if (rerun_with({"--fault", "rate=100Mb/s,ecn=4KiB", "--congestion", "dcqcn,line-rate=1Gb/s"}))
        return;
    write_intact(256 * 1024);
    for (const char* name : {"np_ecn_marked_roce_packets", "np_cnp_sent", "rp_cnp_handled"}) {
        EXPECT_GT(hw_counter(name), 0) << name;
    }
}

TEST(Shaping, ASlowLinkIsNotTakenForASilentPeer) {
    if (rerun_with({"--fault", "rate=5Mb/s"})) return;
    write_intact(256 * 1024);  // several time-outs long, with few packets that ask for an answer
    EXPECT_EQ(hw_counter("retrans_pkts"), 0);
}

class SlowPort : public ::testing::TestWithParam<ibv_wr_opcode> {
protected:
    /// Moves `size` bytes on each of `count` QPs at once. A single time-out fails a request.
    static void transfer(std::size_t size, std::size_t count = 1) {
        const Device device;
        Buffer source(device, size);
        const Buffer target(device, size);
        source.fill();
        const bool reads = GetParam() == IBV_WR_RDMA_READ;
        std::list<Pair> pairs;
        while (pairs.size() < count)
            pairs.emplace_back(device, QpOptions{.timeout = 14, .retries = 0});
        for (const Pair& pair : pairs) {
            pair.a.post({GetParam(),
                         {(reads ? target : source).all()},
                         (reads ? source : target).remote()});
        }
        for (const Pair& pair : pairs) EXPECT_THAT(pair.a.next(), Succeeded());
        EXPECT_EQ(target.bytes, source.bytes);
    }
};

TEST_P(SlowPort, UsesUpNoRetryThoughOnePacketTakesSeveralTimeOuts) {
    if (rerun_with({"--fault", "rate=40kb/s"})) return;
    transfer(2 * 1024);
}

TEST_P(SlowPort, UsesUpNoRetryThoughADelayAndAFasterQueueFollowIt) {
    if (rerun_with({"--fault", "rate=40kb/s; rate=1Gb/s,queue=500kB; delay=1us"})) return;
    transfer(2 * 1024);
}

TEST_P(SlowPort, UsesUpNoRetryThoughManyQpsShareIt) {
    if (rerun_with({"--fault", "rate=5Mb/s"})) return;
    transfer(2 * 1024, 128);
}

TEST_P(SlowPort, UsesUpNoRetryThoughTheProcessIsKeptFromRunning) {
    if (rerun_with({"--fault", "rate=5Mb/s"})) return;
    Peer peer([](const SideChannel& test) {
        test.meet();
        transfer(128 * 1024);
        test.meet();  // a peer that has ended cannot be stopped
    });
    peer.meet();
    for (int i = 0; i < 4; ++i) {
        std::this_thread::sleep_for(std::chrono::milliseconds(40));
        peer.stop();
        std::this_thread::sleep_for(std::chrono::milliseconds(150));
        peer.resume();
    }
    peer.meet();
    EXPECT_EQ(peer.wait(), 0);
}

INSTANTIATE_TEST_SUITE_P(Shaping, SlowPort, ::testing::Values(IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ),
                         [](const auto& test) {
                             return test.param == IBV_WR_RDMA_READ ? "Read" : "Write";
                         });

TEST(Shaping, ADelayBeyondThePortStillTimesOut) {
    if (rerun_with({"--fault", "rate=5Mb/s", "--fault", "delay=5s"})) return;
    const Device device;
    const Buffer buffer(device, 4096);
    const Pair pair(device, impatient);
    EXPECT_THAT(pair.a.perform({IBV_WR_RDMA_WRITE, {buffer.all()}, buffer.remote()}),
                Completed(IBV_WC_RETRY_EXC_ERR));
}

TEST(Shaping, DatagramsWaitForTheLink) {
    if (rerun_with({"--fault", "rate=10Mb/s"})) return;
    const Device device;
    const Buffer buffer(device, 2048);
    const Pair pair(device, {.type = IBV_QPT_UD});
    ibv_ah_attr path{.grh = {.dgid = pair.b.address().gid, .sgid_index = 1, .hop_limit = 1},
                     .is_global = 1,
                     .port_num = 1};
    const Handle<ibv_ah> ah = own(ibv_create_ah(device.pd.get(), &path));
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < 25; ++i) {
        pair.b.receive({buffer.part(1000, 1040)});
        pair.a.post({.local = {buffer.part(0, 1000)}, .to = {ah.get(), pair.b.address().qpn}});
    }
    for (int i = 0; i < 25; ++i) ASSERT_THAT(pair.b.next(), Succeeded());
    EXPECT_GE(std::chrono::steady_clock::now() - start, std::chrono::milliseconds(20));
}

class Recovering : public ::testing::TestWithParam<const char*> {};

TEST_P(Recovering, EveryOperationSurvivesLossAndAReset) {
    if (rerun_with({"--recovery", GetParam(), "--fault", "drop,every=7"})) return;
    const Device device;
    Buffer source(device, 5000);
    Buffer counter(device, 16);
    const Pair pair(device, {.timeout = 12});
    for (unsigned round = 1; round <= 4; ++round) {
        const Buffer written(device, 5000), read(device, 5000), received(device, 5000);
        source.fill(round);
        pair.a.post({IBV_WR_RDMA_WRITE, {source.all()}, written.remote()});
        pair.a.post({IBV_WR_RDMA_READ, {read.all()}, written.remote()});
        pair.a.post({.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
                     .local = {counter.part(8, 8)},
                     .remote = counter.remote(),
                     .compare_add = 1});
        pair.a.post({IBV_WR_SEND, {source.all()}});
        for (int i = 0; i < 3; ++i) ASSERT_THAT(pair.a.next(), Succeeded());
        pair.b.receive({received.all()});  // late, so the send meets RNR NAKs
        ASSERT_THAT(pair.a.next(), Succeeded());
        ASSERT_THAT(pair.b.next(), Succeeded());
        EXPECT_EQ(read.bytes, source.bytes);
        EXPECT_EQ(received.bytes, source.bytes);
        EXPECT_EQ(counter.word(), round);
        if (round != 2) continue;
        for (const Qp* qp : {&pair.a, &pair.b}) qp->enter(IBV_QPS_RESET);
        pair.a.connect(pair.b.address());
        pair.b.connect(pair.a.address());
    }
    EXPECT_GT(hw_counter("retrans_pkts"), 0);
    EXPECT_GT(hw_counter("out_of_sequence"), 0);
    // Only a reorder buffer spares the responder its sequence NAKs, and it outlasts the reset.
    EXPECT_EQ(hw_counter("packet_seq_err") == 0, std::string_view(GetParam()).starts_with("sel"));
}

INSTANTIATE_TEST_SUITE_P(Schemes, Recovering,
                         ::testing::Values("go-back-n,window=3", "go-back-0", "selective-repeat"));

}  // namespace
}  // namespace softhca::tests
