// Adapters with a port: traffic between machines, and what the network does to it.
#include <arpa/inet.h>
#include <netinet/in.h>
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
#include "tests/verbs-provider/verbs/borrower.hpp"
#include "transport/cm/agent.hpp"
#include "transport/cm/ip_service.hpp"

namespace softhca::tests {
namespace {

using namespace std::chrono_literals;

/// The customary time-out: 67 ms, eight times.
constexpr QpOptions customary{.timeout = 14};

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

class AnyLink : public Lan {};
class SharedPort : public Lan {};
class Ipv4Link : public Lan {};
class UdpPort : public Lan {};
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
INSTANTIATE_TEST_SUITE_P(Network, DpdkPort, ::testing::Values(dpdk_link), link_name);
INSTANTIATE_TEST_SUITE_P(Network, ExclusivePort,
                         ::testing::Values(exclusive_udp_link, exclusive_dpdk_link), link_name);

}  // namespace
}  // namespace softhca::tests
