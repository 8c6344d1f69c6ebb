// Adapters with a port: traffic between machines, and what the network does to it.
#include <arpa/inet.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <bit>
#include <csignal>
#include <cstring>
#include <list>
#include <random>

#include "os/error.hpp"
#include "tests/transport/wire/frames.hpp"
#include "tests/verbs-provider/servers/footprint.hpp"
#include "tests/verbs-provider/verbs/addressing.hpp"
#include "tests/verbs-provider/verbs/lan.hpp"
#include "transport/cm/agent.hpp"
#include "transport/cm/ip_service.hpp"

namespace softhca::tests {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t block_size = 1 << 20;
/// The customary time-out: 67 ms, eight times.
constexpr QpOptions customary{.timeout = 14};

/// Lends a block of memory to one QP, and makes no calls until the test ends.
std::function<void(const SideChannel&)> lender_on(const Machine& machine) {
    return [&machine](const SideChannel& test) {
        test.hear<char>();
        const Device device = machine.open();
        const Buffer block(device, block_size);
        const Qp qp(device);
        test.connect(qp);
        test.tell(block.remote());
        for (;;) pause();
    };
}

struct Borrower {
    Borrower(const Device& device, const Peer& lender, const QpOptions& options = {})
        : qp(device, options), out(device, block_size), back(device, block_size) {
        lender.tell('.');
        lender.connect(qp);
        block = lender.hear<Remote>();
    }

    void post_round() {
        out.fill(++rounds);
        qp.post({.opcode = IBV_WR_RDMA_WRITE, .local = {out.all()}, .remote = block});
        qp.post({.opcode = IBV_WR_RDMA_READ, .local = {back.all()}, .remote = block});
    }
    bool round_succeeds() const {
        const ibv_wc write = qp.next(), read = qp.next();
        EXPECT_THAT((std::array{write, read}), ::testing::Each(Succeeded()));
        return read.status == IBV_WC_SUCCESS && out.bytes == back.bytes;
    }
    /// Writes the block and reads it back.
    bool round_trip() {
        post_round();
        return round_succeeds();
    }

    Qp qp;
    Buffer out, back;
    Remote block;
    unsigned rounds = 0;
};

/// From this process's namespace to a RoCE port.
class RawSender {
public:
    explicit RawSender(const std::string& to)
        : socket_(os::check(socket(AF_INET, SOCK_RAW, IPPROTO_RAW), "socket")) {
        std::memcpy(&to_.sin_addr, transport::ip(to).raw().data(), sizeof to_.sin_addr);
    }
    void send(transport::Bytes frame) const {
        sendto(socket_.get(), frame.data(), frame.size(), 0,
               reinterpret_cast<const sockaddr*>(&to_), sizeof to_);
    }

private:
    os::Descriptor socket_;
    sockaddr_in to_{AF_INET};
};

/// Keeps a machine's keeper stopped, so that only frames which bypass it get through.
class StoppedKeeper {
public:
    explicit StoppedKeeper(const Machine& machine) : pid_(machine.keeper()) {
        if (pid_ == 0) throw os::Error(ESRCH, "the machine has no keeper");
        kill(pid_, SIGSTOP);
    }
    StoppedKeeper(const StoppedKeeper&) = delete;
    ~StoppedKeeper() { kill(pid_, SIGCONT); }

private:
    pid_t pid_;
};

class AnyLink : public Lan {};
class SharedPort : public Lan {};
class Ipv4Link : public Lan {};
class UdpPort : public Lan {};
class UdpSockets : public Lan {};
class DpdkPort : public Lan {};
class ExclusivePort : public Lan {};

TEST_P(AnyLink, ProcessesShareAPortAndReachEachOther) {
    const Peer far(lender_on(*right)), farther(lender_on(*right)), near(lender_on(*left));
    const Device device = left->open();
    std::list<Borrower> borrowers;
    for (const Peer* lender : {&far, &farther, &near}) borrowers.emplace_back(device, *lender);
    EXPECT_EQ(device.port().active_mtu, IBV_MTU_1024);
    EXPECT_EQ(right->keeper() == 0, GetParam().is_exclusive);
    for (int round = 0; round < 3; ++round) {
        for (Borrower& one : borrowers) one.post_round();
        for (Borrower& one : borrowers) ASSERT_TRUE(one.round_succeeds());
    }
}

TEST_P(AnyLink, InjectedFaultsAreSurvivedAndCounted) {
    const Peer far(lender_on(*right));
    setenv("SOFTHCA_FAULT", "drop=1%,dir=both; corrupt=1%; duplicate=1%; reorder=1%,by=100us", 1);
    setenv("SOFTHCA_SEED", "1", 1);
    const Device device = left->open();
    EXPECT_TRUE(Borrower(device, far, customary).round_trip());
    EXPECT_GT(hw_counter("injected_faults"), 20);
    EXPECT_GT(hw_counter("retrans_pkts"), 0);
}

TEST_P(AnyLink, ADatagramForAGroupReachesEachListenerOnce) {
    const auto group = std::bit_cast<ibv_gid>(
        transport::ip(GetParam().name == udp6_link.name ? "ff0e::db8:0:1" : "233.252.0.1"));
    const auto listener_on = [&](const Machine& machine) {
        return [&](const SideChannel& test) {
            const Device device = machine.open();
            const Buffer inbox(device, 100);
            const Qp qp(device, {.type = IBV_QPT_UD});
            qp.connect({});
            for (int i = 0; i < 4; ++i) qp.receive({inbox.all()});
            must(ibv_attach_mcast(qp.qp.get(), &group, 0), "ibv_attach_mcast");
            test.meet();
            for (int i = 0; i < 2; ++i) test.tell(qp.next().imm_data);
            for (;;) pause();
        };
    };
    const Peer far(listener_on(*right)), farther(listener_on(*right)), near(listener_on(*left));
    const Device device = left->open();
    const Qp qp(device, {.type = IBV_QPT_UD});
    qp.connect({});
    const Handle<ibv_ah> ah = create_ah(device.pd.get(), vector_to(group));
    for (const Peer* listener : {&far, &farther, &near}) listener->meet();
    for (const std::uint32_t number : {1, 2}) {
        qp.perform(
            {.opcode = IBV_WR_SEND_WITH_IMM, .immediate = number, .to = {ah.get(), 0xffffff}});
        for (const Peer* one : {&far, &farther, &near})
            EXPECT_EQ(one->hear<std::uint32_t>(), number);
    }
}

TEST_P(AnyLink, RdmaCmConnectsAndRefuses) {
    if (is_sanitized) GTEST_SKIP() << "rping cannot load a sanitized provider";
    const bool is_v6 = GetParam().name == udp6_link.name;
    Process server(right->launch({"rping", "-s", "-a", is_v6 ? "::" : "0.0.0.0", "-C", "20", "-V"}),
                   rping_environment);
    // Its output is buffered, so there is no telling when it listens.
    const Command client{"rping", "-c", "-a", right->address, "-C", "20", "-V", "-v"};
    Outcome outcome = run(left->launch({"rping", "-c", "-a", right->address, "-p", "9"}));
    EXPECT_THAT(outcome.output, HasSubstr("RDMA_CM_EVENT_REJECTED, error 8"));
    EXPECT_TRUE(eventually([&] {
        outcome = run(left->launch(client), rping_environment);
        return outcome.output.find("REJECTED") == std::string::npos;
    }));
    EXPECT_THAT(outcome.output, HasSubstr("rdma-ping-19"));
    EXPECT_EQ(outcome.status, 0) << outcome.output;
    EXPECT_EQ(server.wait(), 0) << server.output();
}

TEST_F(VerbsTest, ARequesterMayAskForAsManyReadsAsSoftRoceTakes) {
    const Qp qp(device);
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR}) qp.enter(state, qp.address());
    Transition ready = qp.transition(IBV_QPS_RTS);
    ready.attributes.max_rd_atomic = 129;
    EXPECT_EQ(qp.try_modify(ready), EINVAL);
    ready.attributes.max_rd_atomic = 128;
    EXPECT_EQ(qp.try_modify(ready), 0);
    EXPECT_EQ(device.limits().max_qp_init_rd_atom, 128);
}

TEST_P(SharedPort, DataSurvivesOnePercentLossEachWay) {
    const char* const amount = std::getenv("LOSSY_MEBIBYTES");
    const int blocks = amount != nullptr ? std::stoi(amount) : 8;
    const Peer lender(lender_on(*right));
    const Device device = left->open();
    Borrower borrower(device, lender, customary);
    filter("numgen random mod 100 == 0 counter drop");
    for (int block = 0; block < blocks; ++block) ASSERT_TRUE(borrower.round_trip());
    EXPECT_GT(frames_counted(), 10 * blocks);
}

TEST_P(SharedPort, ASlowPathWithAShortQueueDoesNotMultiplyTheFrames) {
    const Peer lender(lender_on(*right));
    const Device device = left->open();
    Borrower borrower(device, lender, customary);
    hub->shell(
        "for port in to-left to-right; do tc qdisc add dev $port root tbf rate 100mbit burst 8k "
        "limit 32k; done");
    filter("meta length gt 1000 counter");
    for (int round = 0; round < 2; ++round) ASSERT_TRUE(borrower.round_trip());
    constexpr long needed = 4 * block_size / 1024;
    EXPECT_THAT(frames_counted(), AllOf(::testing::Ge(needed), ::testing::Lt(3 * needed)));
}

TEST_P(SharedPort, TrafficOutlastsAShortPartitionAndFailsInALongOne) {
    const Peer patient_lender(lender_on(*right)), hasty_lender(lender_on(*right));
    const Device device = left->open();
    Borrower patient(device, patient_lender, {.timeout = 18});
    Borrower hasty(device, hasty_lender, customary);
    filter("drop");
    const auto start = std::chrono::steady_clock::now();
    patient.post_round();
    hasty.post_round();
    EXPECT_THAT(hasty.qp.next(), Completed(IBV_WC_RETRY_EXC_ERR));
    EXPECT_GE(std::chrono::steady_clock::now() - start, 8 * 67ms);
    filter("accept");
    EXPECT_TRUE(patient.round_succeeds());
}

TEST_P(SharedPort, AStoppedProcessHoldsUpNoOther) {
    const Peer sleeper(lender_on(*right)), worker(lender_on(*right));
    const Device device = left->open();
    Borrower waiting(device, sleeper, {.timeout = 20}), busy(device, worker);
    ASSERT_TRUE(waiting.round_trip());
    sleeper.stop();
    waiting.post_round();
    EXPECT_TRUE(busy.round_trip());
    sleeper.resume();
    EXPECT_TRUE(waiting.round_succeeds());
}

TEST_P(SharedPort, ConnectionsOutliveTheKeeperAndTheDaemon) {
    Peer lender(lender_on(*right));
    const Device device = left->open();
    Borrower borrower(device, lender);
    for (const Machine* machine : {&*left, &*right}) {
        ASSERT_NE(machine->keeper(), 0);
        kill(machine->keeper(), SIGKILL);
        EXPECT_TRUE(borrower.round_trip());
        machine->fabric.kill_daemon();
        EXPECT_TRUE(borrower.round_trip());
    }
    lender.kill();
    EXPECT_TRUE(eventually([&] { return right->keeper() == 0; }));
}

TEST_P(SharedPort, ThePortFollowsItsLink) {
    const Peer lender(lender_on(*right));
    const Device device = left->open();
    Borrower borrower(device, lender);
    const auto shows = [](const std::string& state) {
        std::string line;
        std::getline(std::ifstream("/sys/class/infiniband/softhca0/ports/1/state"), line);
        return line == state;
    };

    hub->shell("ip link set to-left down");
    const ibv_async_event event = next_async_event(device);
    EXPECT_EQ(event.event_type, IBV_EVENT_PORT_ERR);
    EXPECT_EQ(event.element.port_num, 1);
    EXPECT_EQ(device.port().state, IBV_PORT_DOWN);
    EXPECT_TRUE(eventually([&] { return shows("1: DOWN"); }));

    hub->shell("ip link set to-left up");
    EXPECT_EQ(next_async_event(device).event_type, IBV_EVENT_PORT_ACTIVE);
    EXPECT_EQ(device.port().state, IBV_PORT_ACTIVE);
    EXPECT_TRUE(eventually([&] { return shows("4: ACTIVE"); }));
    EXPECT_TRUE(borrower.round_trip());

    left->shell("ip link set wire mtu 700");
    EXPECT_TRUE(eventually([&] { return device.port().active_mtu == IBV_MTU_512; }));
}

TEST_P(ExclusivePort, PassesToAnotherProcessWhenItsOwnerEnds) {
    Peer owner(lender_on(*right));
    const Peer heir(lender_on(*right));
    const Device device = left->open();
    const Borrower first(device, owner);
    Borrower second(device, heir);
    EXPECT_TRUE(second.round_trip());
    owner.kill();
    EXPECT_TRUE(second.round_trip());
}

TEST_P(Ipv4Link, AFrameFromAnybodyButThePeerIsDropped) {
    const Peer sender([&](const SideChannel& test) {
        left->move_in();
        const auto qpn = test.hear<std::uint32_t>();
        const RawSender raw(right->address);
        std::uint32_t number = 0;
        for (const std::string& source :
             {std::string("198.51.100.9"), right->address, left->address}) {
            raw.send(transport::build_frame(
                {transport::ip(source), transport::ip(right->address), 0, 64, 0xc000, 7},
                {.opcode = transport::Opcode::send_only_immediate,
                 .destination_qp = qpn,
                 .psn = transport::Psn(0xfffff0),
                 .immediate = ++number}));
        }
    });
    const Device device = right->open();
    const Qp qp(device);
    qp.connect({std::bit_cast<ibv_gid>(transport::ip(left->address)), 0x100});
    qp.receive();
    sender.tell(qp.address().qpn);
    EXPECT_EQ(qp.next().imm_data, 3);
}

TEST_P(Ipv4Link, TheNetworkReachesNoAdapterThatLacksAPort) {
    const auto mailbox = [](const Device& device, const SideChannel& test,
                            std::chrono::milliseconds timeout) {
        const Buffer inbox(device, 100);
        const Qp qp(device, {.type = IBV_QPT_UD});
        qp.connect({});
        qp.receive({inbox.all()});
        test.tell(qp.address());
        test.meet();
        test.tell(eventually([&] { return !completions_in(qp.cq).empty(); }, timeout));
    };
    const Peer with_port(
        [&](const SideChannel& test) { mailbox(right->open(), test, default_limit); });
    const Peer without([&](const SideChannel& test) {
        right->move_in();
        setenv("SOFTHCA_FABRIC", right->fabric.folder().c_str(), 1);
        mailbox(Device(), test, 200ms);
    });
    const Device device = left->open();
    const Qp qp(device, {.type = IBV_QPT_UD});
    qp.connect({});
    const auto open = with_port.hear<QpAddress>(), closed = without.hear<QpAddress>();
    const Handle<ibv_ah> ah = create_ah(device.pd.get(), vector_to(open.gid));
    for (const std::uint32_t qpn : {closed.qpn, open.qpn}) qp.perform({.to = {ah.get(), qpn}});
    with_port.meet();
    EXPECT_TRUE(with_port.hear<bool>());
    without.meet();
    EXPECT_FALSE(without.hear<bool>());
}

TEST_P(Ipv4Link, AFloodOfJunkIsCountedAndEndsNoConnection) {
    constexpr int junk_frames = 200'000;
    Peer flooder([&](const SideChannel& test) {
        right->move_in();
        const auto qpn = test.hear<std::uint32_t>();
        const RawSender raw(left->address);
        std::mt19937 random(1);
        const transport::NetworkHeader from{
            transport::ip("198.51.100.9"), transport::ip(left->address), 0, 64, 0xc000, 7};
        for (int i = 0; i < junk_frames; ++i) {
            const std::array<std::uint32_t, 3> targets{1, qpn,
                                                       static_cast<std::uint32_t>(random() >> 8)};
            auto frame = transport::build_frame(from, {.destination_qp = targets[i % 3]});
            if (i % 2 == 0) frame[28 + random() % 16] ^= 1;
            raw.send(frame);
        }
    });
    const Peer lender(lender_on(*right));
    setenv("SOFTHCA_VERBOSE", "1", 1);
    const Messages messages;
    {
        const Device device = left->open();
        Borrower borrower(device, lender);
        ASSERT_TRUE(borrower.round_trip());
        const pid_t owner = GetParam().is_exclusive ? getpid() : left->keeper();
        const long before = Footprint::of(owner).resident_kib;
        flooder.tell(borrower.qp.address().qpn);
        for (int round = 0; round < 4; ++round) EXPECT_TRUE(borrower.round_trip());
        EXPECT_EQ(flooder.wait(), 0);
        EXPECT_TRUE(borrower.round_trip());
        // The link's own buffers come into use, too. A sanitizer holds on to freed memory.
        EXPECT_TRUE(is_sanitized || Footprint::of(owner).resident_kib < before + 32 * 1024);
        hub->shell("ip link set to-left down");  // the report of which brings the latest count
        next_async_event(device);
    }
    EXPECT_THAT(messages.lines(), ::testing::Contains(::testing::ContainsRegex(
                                      "its port has dropped [0-9]{4,} incoming frames")));
}

TEST_P(Ipv4Link, ContradictingOrImpossibleOptionsAreRefusedWithTheCure) {
    if (is_sanitized) GTEST_SKIP() << "ibv_devinfo cannot load a sanitized provider";
    const Device device = left->open();
    const auto said = [&](const ScratchFabric& fabric, Command options) {
        options.insert(options.end(), {"--", "ibv_devinfo"});
        const Outcome outcome = run(fabric.command("run", options));
        EXPECT_NE(outcome.status, 0);
        return outcome.output;
    };
    const auto over_udp = [&](const std::string& address) {
        Command options{"--address", address, "--link", "udp"};
        if (GetParam().is_exclusive) options.emplace_back("--exclusive");
        return options;
    };
    const ScratchFabric other;
    EXPECT_THAT(said(other, over_udp(left->address)),
                AllOf(HasSubstr("4791"), HasSubstr("in use")));
    EXPECT_THAT(said(other, over_udp("198.51.100.9")), HasSubstr("`ip address`"));
    EXPECT_THAT(said(left->fabric, {"--address", left->address, "--link", "shm"}),
                HasSubstr("contradicts"));
}

TEST_P(UdpPort, AFloodOfConnectionRequestsTakesBoundedMemory) {
    if (is_sanitized) GTEST_SKIP() << "rping cannot load a sanitized provider";
    Process server(right->launch({"stdbuf", "-oL", "rping", "-s", "-d"}));
    ASSERT_TRUE(server.wait_for_output("rdma_listen"));
    const auto is_refused = [&] {
        const Outcome outcome = run(left->launch({"rping", "-c", "-a", right->address, "-p", "9"}));
        return outcome.output.find("REJECTED") != std::string::npos;
    };
    ASSERT_TRUE(is_refused());
    server.signal(SIGSTOP);
    const long before = Footprint::of(right->fabric.daemon_pid()).resident_kib;

    left->move_in();
    namespace cm = transport::cm;
    const RawSender raw(right->address);
    const transport::IpAddress from = transport::ip(left->address),
                               to = transport::ip(right->address);
    cm::Req request{.service_id = cm::ServicePort{.port = 7174}.service_id(),
                    .path = {.local_gid = from, .remote_gid = to}};
    cm::IpHeader{from, to}.write(request.private_data.data());
    for (std::uint32_t number = 1; number <= 60'000; ++number) {
        cm::Agent stranger({.first_id = request.qp = number});
        stranger.connect(request, {});
        if (const auto datagram = stranger.take_datagram()) raw.send(wrap(*datagram));
        if (number % 100 == 0) usleep(1000);
    }
    ASSERT_TRUE(is_refused());
    const long growth = Footprint::of(right->fabric.daemon_pid()).resident_kib - before;
    EXPECT_THAT(growth, AllOf(::testing::Gt(1024), ::testing::Lt(16 * 1024)));
}

TEST_P(UdpSockets, FramesBypassTheKeeperAndItsSuccessor) {
    const Peer lender(lender_on(*right));
    const Device device = left->open();
    std::list<Qp> others;  // so that the QP below is of a block that was leased later
    while (others.size() < 256) others.emplace_back(device, QpOptions{{1, 1, 1, 1}, 2});
    Borrower borrower(device, lender);
    const auto bypasses_keepers = [&] {
        const StoppedKeeper near(*left), far(*right);
        return borrower.round_trip();
    };
    EXPECT_TRUE(bypasses_keepers());

    const pid_t first = left->keeper();
    kill(first, SIGKILL);
    ASSERT_TRUE(eventually([&] {
        const pid_t keeper = left->keeper();
        const std::string shared = left->shell(os::text(
            "ss -Huanp sport = 4791 | grep pid=", keeper, ", | grep pid=", getpid(), ", || true"));
        return keeper != first && !shared.empty();
    }));
    EXPECT_TRUE(bypasses_keepers());
}

TEST_P(UdpPort, AProcessThatIsBusyWithALocalPeerStillHearsTheNetwork) {
    const Peer near(lender_on(*left));
    const Peer far([&](const SideChannel& test) {
        const Device device = right->open();
        const Qp qp(device, {.timeout = 0});  // so that no retransmission can help
        test.connect(qp);
        while (test.hear<bool>()) qp.perform({});
    });
    const Device device = left->open();
    Borrower local(device, near);
    const Qp qp(device);
    far.connect(qp);
    for (int round = 0; round < 3; ++round) {
        qp.receive();
        const auto socket_is_idle = std::chrono::steady_clock::now() + 60ms;
        while (std::chrono::steady_clock::now() < socket_is_idle) ASSERT_TRUE(local.round_trip());
        far.tell(true);
        ASSERT_THAT(qp.next(), Succeeded());
    }
}

TEST_P(UdpPort, AKilledProcessHoldsUpNoOtherAndLeavesNoFramesToTheNext) {
    Peer victim(lender_on(*right));
    const Peer worker(lender_on(*right)), heir(lender_on(*right));
    const Device device = left->open();
    std::optional<Borrower> doomed(std::in_place, device, victim);
    Borrower busy(device, worker);
    victim.stop();
    doomed->post_round();
    busy.post_round();
    doomed.reset();
    ASSERT_TRUE(busy.round_succeeds());
    busy.post_round();
    victim.kill();
    EXPECT_TRUE(busy.round_succeeds());

    Borrower next(device, heir);
    {
        const StoppedKeeper keeper(*right);
        EXPECT_TRUE(next.round_trip());
        EXPECT_TRUE(busy.round_trip());
    }
    EXPECT_THAT(run(right->fabric.command("stats", {"--prometheus"})).output,
                ::testing::ContainsRegex("softhca_adapter_rx_drops_total[^ ]* 0\n"));
}

TEST_P(UdpPort, AProcessOfAnotherUserInAnotherNamespaceHasASocketToo) {
    const Peer first(lender_on(*right));
    const Peer stranger([&](const SideChannel& test) {
        test.hear<char>();
        // Here too the address can be bound, but no frame from it would reach the network.
        const Host elsewhere;
        elsewhere.shell(os::text("ip link set lo up; ip address add ", right->address, " dev lo"));
        elsewhere.move_in();
        for (const auto& [name, value] : right->variables()) setenv(name.c_str(), value.c_str(), 1);
        const Device device;
        const Buffer block(device, block_size);
        const Qp qp(device);
        os::check(seteuid(65534), "seteuid");
        test.connect(qp);
        test.tell(block.remote());
        for (;;) pause();
    });
    const Device device = left->open();
    const Borrower starts_keeper(device, first);
    Borrower borrower(device, stranger);
    const StoppedKeeper keeper(*right);
    EXPECT_TRUE(borrower.round_trip());
}

TEST_P(UdpPort, AKeeperThatHasNoSocketToLendRelaysTheFrames) {
    const Peer lender([&](const SideChannel& test) {
        const rlimit few{150, 150};
        os::check(setrlimit(RLIMIT_NOFILE, &few), "setrlimit");
        lender_on (*right)(test);
    });
    const Device device = left->open();
    EXPECT_TRUE(Borrower(device, lender).round_trip());
    EXPECT_EQ(right->shell("ss -Huan sport = 4791 | wc -l"), "1\n");
}

TEST_P(UdpPort, ARunWithFramesForTwoProcessesReachesBoth) {
    const auto mailbox = [&](const SideChannel& test) {
        const Device device = right->open();
        const Buffer inbox(device, 100);
        const Qp qp(device, {.type = IBV_QPT_UD});
        qp.connect({});
        qp.receive({inbox.all()});
        test.tell(qp.address().qpn);
        test.tell(qp.next().status);
        for (;;) pause();
    };
    const Peer one(mailbox), other(mailbox);
    const transport::NetworkHeader header{transport::ip("198.51.100.9"),
                                          transport::ip(right->address)};
    Data run;
    for (const Peer* peer : {&one, &other}) {
        const auto frame =
            transport::build_frame(header, {.service = transport::Service::ud,
                                            .destination_qp = peer->hear<std::uint32_t>(),
                                            .qkey = usual_qkey});
        run.insert(run.end(), frame.begin() + 28, frame.end());
    }

    // Within one machine a run arrives whole, as it does after a NIC's receive offload.
    right->shell("ip link set lo up; ip address add 198.51.100.9 dev lo");
    right->move_in();
    const os::Descriptor sender(socket(AF_INET, SOCK_DGRAM, 0));
    const sockaddr_in from{AF_INET, htons(header.source_port), {inet_addr("198.51.100.9")}};
    const sockaddr_in to{AF_INET, htons(4791), {inet_addr(right->address.c_str())}};
    const int segment_size = static_cast<int>(run.size() / 2);
    setsockopt(sender.get(), SOL_UDP, UDP_SEGMENT, &segment_size, sizeof segment_size);
    os::check(bind(sender.get(), reinterpret_cast<const sockaddr*>(&from), sizeof from), "bind");
    const StoppedKeeper keeper(*right);
    sendto(sender.get(), run.data(), run.size(), 0, reinterpret_cast<const sockaddr*>(&to),
           sizeof to);
    for (const Peer* peer : {&one, &other}) EXPECT_EQ(peer->hear<ibv_wc_status>(), IBV_WC_SUCCESS);
}

TEST_P(UdpPort, AProgramThatHasSeenAMessageHasItAcknowledgedWhateverItDoesNext) {
    constexpr int replies = 300;
    // Prompt replies make a program's acknowledgements wait for the next reply.
    const auto replier_that = [&](const std::function<void()>& ends) {
        return [&, ends](const SideChannel& test) {
            const Device device = right->open();
            const Qp qp(device);
            test.connect(qp);
            qp.receive();
            for (int seen = 0;;) {
                ibv_wc completion{};
                if (ibv_poll_cq(qp.cq, 1, &completion) != 1 || completion.opcode != IBV_WC_RECV)
                    continue;
                if (seen++ == replies) ends();
                qp.receive();
                qp.post({});
            }
        };
    };
    const Peer killed(replier_that([] { raise(SIGKILL); }));
    const Peer stopped(replier_that([] { raise(SIGSTOP); }));
    const Peer idle(replier_that([] { pause(); }));
    // The keeper is of no help to a container's first process, which takes it along.
    const Peer exiting(replier_that([] { _exit(0); }));
    const Device device = left->open();
    for (const Peer* replier : {&killed, &stopped, &idle, &exiting}) {
        const Qp qp(device);
        replier->connect(qp);
        for (int i = 0; i < replies; ++i) {
            qp.receive();
            ASSERT_THAT(qp.perform({}), Succeeded());
            ASSERT_THAT(qp.next(), Succeeded());
        }
        std::optional<StoppedKeeper> keeper;
        if (replier == &exiting) keeper.emplace(*right);
        EXPECT_THAT(qp.perform({}), Succeeded());
    }
}

TEST_P(DpdkPort, AKeepersWarningReachesItsUsers) {
    left->address += "/28";
    const Messages messages;
    const Device device = left->open();
    const Qp qp(device, impatient);
    qp.connect({std::bit_cast<ibv_gid>(transport::ip("198.51.100.200")), 0x100});
    EXPECT_THAT(qp.perform({}), Completed(IBV_WC_RETRY_EXC_ERR));
    const ::testing::Matcher<std::vector<std::string>> names_cure =
        ::testing::Contains(HasSubstr("gateway="));
    EXPECT_TRUE(eventually([&] { return names_cure.Matches(messages.lines()); }));
}

const auto link_name = ::testing::PrintToStringParamName();
INSTANTIATE_TEST_SUITE_P(Network, AnyLink,
                         ::testing::Values(udp_link, udp6_link, exclusive_udp_link, dpdk_link,
                                           exclusive_dpdk_link),
                         link_name);
INSTANTIATE_TEST_SUITE_P(Network, SharedPort, ::testing::Values(udp_link, dpdk_link), link_name);
INSTANTIATE_TEST_SUITE_P(Network, Ipv4Link,
                         ::testing::Values(udp_link, exclusive_udp_link, dpdk_link), link_name);
INSTANTIATE_TEST_SUITE_P(Network, UdpPort, ::testing::Values(udp_link), link_name);
INSTANTIATE_TEST_SUITE_P(Network, UdpSockets, ::testing::Values(udp_link, udp6_link), link_name);
INSTANTIATE_TEST_SUITE_P(Network, DpdkPort, ::testing::Values(dpdk_link), link_name);
INSTANTIATE_TEST_SUITE_P(Network, ExclusivePort,
                         ::testing::Values(exclusive_udp_link, exclusive_dpdk_link), link_name);

}  // namespace
}  // namespace softhca::tests
