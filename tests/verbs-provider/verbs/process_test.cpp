// Connections between processes and adapters, and what happens when one of them misbehaves.
#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <deque>
#include <fstream>
#include <thread>

#include "fabric/ipc/device_view.hpp"
#include "fabric/ipc/fabric_folder.hpp"
#include "os/error.hpp"
#include "os/race_detector.hpp"
#include "os/unix_socket.hpp"
#include "tests/support/tcp_port.hpp"
#include "tests/verbs-provider/verbs/support.hpp"

namespace softhca::tests {
namespace {

using namespace std::chrono_literals;

/// Offers a buffer, and then makes no call until the test meets it.
auto passive_target(std::size_t size, int device_index = 0) {
    return [=](const SideChannel& test) {
        const Device device(device_index);
        const Buffer buffer(device, size);
        const Qp qp(device);
        test.connect(qp);
        test.tell(buffer.remote());
        test.meet();
    };
}

Remote connect_to_target(const Peer& peer, const Qp& qp) {
    peer.connect(qp);
    return peer.hear<Remote>();
}

void expect_round_trip(const Device& device, const Qp& qp, Remote remote, std::size_t size) {
    Buffer out(device, size);
    const Buffer back(device, size);
    out.fill();
    ASSERT_THAT(qp.perform({IBV_WR_RDMA_WRITE, {out.all()}, remote}), Succeeded());
    ASSERT_THAT(qp.perform({IBV_WR_RDMA_READ, {back.all()}, remote}), Succeeded());
    EXPECT_TRUE(back.bytes == out.bytes);
}

class Processes : public VerbsTest {
protected:
    static constexpr std::size_t large = 2 << 20;  ///< several rings full
};

TEST_F(Processes, TargetThatMakesNoCallIsWrittenAndRead) {
    Peer peer(passive_target(large));
    const Qp qp(device);
    expect_round_trip(device, qp, connect_to_target(peer, qp), large);
    peer.meet();
    EXPECT_EQ(peer.wait(), 0);
}

TEST_F(Processes, ManyOnOneAdapterCountTogether) {
    constexpr int rounds = 200;
    const auto count = [&](const SideChannel& test) {
        const Buffer old(device, 8);
        const Qp qp(device);
        test.connect(qp);
        Request add{IBV_WR_ATOMIC_FETCH_AND_ADD, {old.all()}, test.hear<Remote>()};
        add.compare_add = 1;
        for (int i = 0; i < rounds; ++i) ASSERT_THAT(qp.perform(add), Succeeded());
    };
    std::deque<Peer> peers;
    while (peers.size() < 6) peers.emplace_back(count);
    Buffer counter(device, 8);
    std::vector<Qp> qps;
    for (const Peer& peer : peers) peer.connect(qps.emplace_back(device));
    for (const Peer& peer : peers) peer.tell(counter.remote());
    for (Peer& peer : peers) EXPECT_EQ(peer.wait(), 0);
    EXPECT_EQ(std::atomic_ref(counter.word()).load(), rounds * peers.size());
}

TEST(Adapters, TalkWithinAProcessAndBetweenProcesses) {
    if (rerun_with({"--address", "127.0.0.2", "--address", "127.0.0.3"})) return;
    const Peer peer(passive_target(5000, 1));
    const Device first(0), second(1);
    const Buffer buffer(second, 5000);
    const Qp a(first), b(second), outward(first);
    EXPECT_NE(a.address().gid.global.interface_id, b.address().gid.global.interface_id);
    a.connect(b.address());
    b.connect(a.address());
    expect_round_trip(first, a, buffer.remote(), 5000);
    expect_round_trip(first, outward, connect_to_target(peer, outward), 5000);
}

TEST_F(Processes, SendSucceedsThoughTheReceiverExitsAsSoonAsItHasPolled) {
    std::deque<Peer> peers;
    while (peers.size() < 10) {
        peers.emplace_back([&](const SideChannel& test) {
            const Qp qp(device);
            test.connect(qp);
            qp.receive();
            _exit(qp.next().status);
        });
    }
    for (const Peer& peer : peers) {
        const Qp qp(device, {.retries = 0});
        peer.connect(qp);
        EXPECT_THAT(qp.perform({}), Succeeded());
    }
    for (Peer& peer : peers) EXPECT_EQ(peer.wait(), 0);
}

TEST_F(Processes, KilledPeerGivesRetryExceededEvenWithItsRingFull) {
    Peer peer(passive_target(large));
    const Qp qp(device, impatient);
    const Buffer buffer(device, large);
    const Remote remote = connect_to_target(peer, qp);
    peer.stop();
    qp.post({IBV_WR_RDMA_WRITE, {buffer.all()}, remote});
    peer.kill();
    EXPECT_THAT(qp.next(), Completed(IBV_WC_RETRY_EXC_ERR));
}

TEST_F(Processes, StoppedPeerKeepsItsConnectionAndHoldsUpNoOther) {
    const Peer stopped(passive_target(large)), running(passive_target(large));
    const Qp waiting(device, {.timeout = 10}), busy(device);
    const Buffer buffer(device, large);
    const Remote remote = connect_to_target(stopped, waiting);
    stopped.stop();
    waiting.post({IBV_WR_RDMA_WRITE, {buffer.part(0, 8)}, remote, 1});
    std::this_thread::sleep_for(150ms);  // all its retries would take 34 ms
    waiting.post({IBV_WR_RDMA_WRITE, {buffer.all()}, remote, 2});
    expect_round_trip(device, busy, connect_to_target(running, busy), large);
    std::this_thread::sleep_for(150ms);
    EXPECT_THAT(completions_in(waiting.cq), IsEmpty());
    stopped.resume();
    EXPECT_THAT(waiting.next(), Succeeded(1));
    EXPECT_THAT(waiting.next(), Succeeded(2));
}

TEST_F(Processes, StoppedPeerCostsADelayedRequestNoRetry) {
    if (rerun_with({"--fault", "delay=20ms,opcode=write"})) return;
    const Peer stopped(passive_target(8));
    const Qp qp(device, {.timeout = 14, .retries = 0});
    const Remote remote = connect_to_target(stopped, qp);
    stopped.stop();
    qp.post({IBV_WR_RDMA_WRITE, {}, remote});
    std::this_thread::sleep_for(200ms);
    stopped.resume();
    EXPECT_THAT(qp.next(), Succeeded());
}

TEST_F(Processes, BeingStoppedCostsADelayedRequestNoRetry) {
    if (rerun_with({"--fault", "delay=60ms,opcode=write"})) return;
    Peer requester([](const SideChannel& test) {
        const Device its_device;
        const Pair pair(its_device, {.timeout = 14, .retries = 0});
        pair.a.post({IBV_WR_RDMA_WRITE});
        test.meet();
        EXPECT_THAT(pair.a.next(), Succeeded());
        test.meet();  // a peer that has ended cannot be stopped
    });
    requester.meet();
    std::this_thread::sleep_for(30ms);  // for the time-out to start
    requester.stop();
    std::this_thread::sleep_for(150ms);
    requester.resume();
    requester.meet();
    EXPECT_EQ(requester.wait(), 0);
}

TEST_F(Processes, SmallMessageOvertakesAnotherQpsHugeOne) {
    constexpr std::size_t huge = 32 << 20;
    const Peer target([&](const SideChannel& test) {
        const Device its_device;
        const Buffer buffer(its_device, huge);
        const Qp first(its_device), second(its_device);
        test.connect(first);
        test.connect(second);
        test.tell(buffer.remote());
        test.meet();
    });
    const Qp bulk(device);
    const Qp urgent(device, {.shared_cq = bulk.cq});
    const Buffer buffer(device, huge);
    target.connect(bulk);
    const Remote remote = connect_to_target(target, urgent);
    target.stop();  // or the huge one might be through before the small one is posted
    bulk.post({IBV_WR_RDMA_WRITE, {buffer.all()}, remote, 1});
    urgent.post({IBV_WR_RDMA_WRITE, {buffer.part(0, 8)}, remote, 2});
    target.resume();
    EXPECT_THAT(bulk.next(), Succeeded(2));
    EXPECT_THAT(bulk.next(), Succeeded(1));
}

TEST_F(Processes, QpThatWaitedForAStoppedPeerForgetsItOnReset) {
    const Peer stopped(passive_target(large));
    const Qp qp(device, impatient), silent(device);
    const Buffer buffer(device, large);
    const Remote remote = connect_to_target(stopped, qp);
    stopped.stop();
    qp.post({IBV_WR_RDMA_WRITE, {buffer.all()}, remote});
    std::this_thread::sleep_for(20ms);  // for the ring to fill
    qp.enter(IBV_QPS_RESET);
    qp.connect(silent.address());
    EXPECT_THAT(qp.perform({IBV_WR_RDMA_WRITE}), Completed(IBV_WC_RETRY_EXC_ERR));
}

pid_t daemon_of_this_fabric() {
    const fabric::FabricFolder folder(fabric::Settings::from_environment());
    const os::Descriptor connection =
        os::connect_in(folder.state(), fabric::protocol::daemon_socket_name);
    ucred daemon{};
    socklen_t size = sizeof daemon;
    getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &daemon, &size);
    return daemon.pid;
}

TEST_F(Processes, TrafficAndNewConnectionsOutliveTheDaemon) {
    const Peer early(passive_target(5000));
    const Peer late([](const SideChannel& test) {
        test.meet();
        passive_target(5000)(test);
    });
    const Qp before(device), after(device);
    const Remote remote = connect_to_target(early, before);
    const pid_t daemon = daemon_of_this_fabric();
    ASSERT_GT(daemon, 0);
    kill(daemon, SIGKILL);
    expect_round_trip(device, before, remote, 5000);
    ASSERT_TRUE(eventually([&] { return daemon_of_this_fabric() != daemon; }));
    late.meet();
    expect_round_trip(device, after, connect_to_target(late, after), 5000);
}

using Fork = Processes;

TEST_F(Fork, ChildCanDestroyWhatItInheritsWithoutDisturbingItsParent) {
    const auto channel = own(ibv_create_comp_channel(device.context.get()));
    Pair pair(device, {.channel = channel.get()});
    const Buffer buffer(device, large);
    ASSERT_EQ(ibv_req_notify_cq(pair.a.cq, 0), 0);
    ASSERT_THAT(pair.a.perform({IBV_WR_RDMA_WRITE}), Succeeded());
    Peer child([&](const SideChannel&) {
        EXPECT_THAT(pair.a.perform({}), Completed(IBV_WC_WR_FLUSH_ERR));
        for (Qp* each : {&pair.a, &pair.b}) {
            each->qp.reset();
            each->own_cq.reset();
        }
    });
    EXPECT_EQ(child.wait(), 0);
    EXPECT_EQ(next_cq_event(channel.get()), pair.a.cq);
    expect_round_trip(device, pair.a, buffer.remote(), large);
}

TEST_F(Fork, ChildKeepsRegisteredPagesEvenAfterForkInit) {
    ASSERT_EQ(ibv_fork_init(), 0);
    const Pair pair(device);
    Buffer buffer(device, 100);
    buffer.word() = 7;
    Peer child([&](const SideChannel&) { EXPECT_EQ(buffer.word(), 7); });
    EXPECT_EQ(child.wait(), 0);
}

TEST_F(Fork, ChildRaisesNoEventForItsParent) {
    const auto channel = own(ibv_create_comp_channel(device.context.get()));
    const Pair pair(device, {.channel = channel.get()});
    ASSERT_EQ(ibv_req_notify_cq(pair.a.cq, 0), 0);
    Peer child([&](const SideChannel&) { pair.a.perform({}); });
    EXPECT_EQ(child.wait(), 0);
    EXPECT_FALSE(is_readable(channel->fd));
}

TEST_F(Fork, ChildBornUnderTrafficOpensTheDeviceAnew) {
    if (os::race_detector::is_present()) {
        GTEST_SKIP() << "ThreadSanitizer allows no thread in the child of a threaded process";
    }
    const Pair pair(device);
    const Buffer buffer(device, 2 * large);
    for (int i = 0; i < 16; ++i) {
        pair.a.post({IBV_WR_RDMA_WRITE, {buffer.part(0, large)}, buffer.remote(large)});
    }
    const Peer child(passive_target(5000));
    const Qp qp(device);
    expect_round_trip(device, qp, connect_to_target(child, qp), 5000);
    for (int i = 0; i < 16; ++i) EXPECT_THAT(pair.a.next(), Succeeded());
}

// Stock programs

class StockProgram : public ::testing::Test {
protected:
    void SetUp() override {
        if (is_sanitized) GTEST_SKIP() << "a stock program cannot load a sanitized provider";
    }

    static Command on_adapter(const char* address, const Command& program) {
        Command command{SOFTHCA_COMMAND, "run",
                        "--fabric",      fabric::Settings::from_environment().folder,
                        "--address",     address};
        command.insert(command.end(), program.begin(), program.end());
        return command;
    }

    static void expect_to_pass(Command program, const std::string& result) {
        const std::string port = free_tcp_port();
        program.insert(program.end(), {"-p", port});
        Process server(on_adapter("127.0.0.2", program));
        ASSERT_TRUE(eventually([&] { return is_listening(port); })) << server.output();
        program.emplace_back("127.0.0.1");
        const Outcome client = run(on_adapter("127.0.0.3", program));
        EXPECT_EQ(client.status, 0);
        EXPECT_THAT(client.output, HasSubstr(result));
        EXPECT_EQ(server.wait(), 0) << server.output();
    }
};

TEST_F(StockProgram, DevinfoShowsAnActivePort) {
    EXPECT_THAT(run(on_adapter("127.0.0.2", {"ibv_devinfo", "-v"})).output,
                AllOf(HasSubstr("softhca0"), HasSubstr("PORT_ACTIVE"), HasSubstr("127.0.0.2")));
}

TEST_F(StockProgram, PingpongPassesPollingAndSleeping) {
    expect_to_pass({"ibv_rc_pingpong", "-g", "1", "-c"}, "1000 iters");
    expect_to_pass({"ibv_rc_pingpong", "-g", "1", "-e"}, "1000 iters");
}

TEST_F(StockProgram, PerftestMeasuresBandwidth) {
    expect_to_pass({"ib_write_bw", "-F", "-n", "200"}, " 65536 ");
}

// It keeps the file open, and has rewound it long before it reads again.
TEST_F(StockProgram, PerftestReportsHowFarACounterHasGone) {
    expect_to_pass({"ib_write_bw", "-F", "-n", "100", "-W", "hw_counters/tx_payload_bytes"},
                   "tx_payload_bytes=6553600\n");
}

TEST_F(StockProgram, PerftestMeasuresLatency) {
    expect_to_pass({"ib_send_lat", "-F", "-n", "200"}, "t_typical");
}

TEST_F(StockProgram, PerftestSleepsOnEvents) {
    expect_to_pass({"ib_read_lat", "-F", "-e", "-n", "200"}, "t_typical");
    expect_to_pass({"ib_send_bw", "-F", "-e", "-n", "200"}, " 65536 ");
}

}  // namespace
}  // namespace softhca::tests
