// The counts of what befalls a port: outages, dropped frames and faults.
#include <arpa/inet.h>
#include <nlohmann/json.hpp>
#include <sys/socket.h>

#include <csignal>
#include <deque>

#include "tests/verbs-provider/verbs/addressing.hpp"
#include "tests/verbs-provider/verbs/lan.hpp"

namespace softhca::tests {
namespace {

/// By `softhca stats`, of the first adapter.
std::uint64_t stated(const ScratchFabric& fabric, const char* name) {
    const auto adapters =
        nlohmann::json::parse(run(fabric.command("stats", {"--json"})).output).at("adapters");
    return adapters.empty() ? 0 : adapters.at(0).at("counters").at(name).get<std::uint64_t>();
}

std::uint64_t read_counter(const std::string& path) {
    std::uint64_t count = 0;
    std::ifstream("/sys/class/infiniband/" + path) >> count;
    return count;
}

std::uint64_t link_downed() {
    return read_counter("softhca0/ports/1/counters/link_downed");
}

void await_event(const Device& device, ibv_event_type type) {
    while (next_async_event(device).event_type != type) continue;
}

void keep_device_open(const SideChannel& test) {
    const Device device;
    const Qp qp(device);
    test.meet();
    for (;;) pause();
}

void expect_each_fault_to_count_once() {
    std::deque<Peer> others;
    while (others.size() < 3) others.emplace_back(keep_device_open).meet();
    const Device device;
    const Qp qp(device);
    EXPECT_EQ(link_downed(), 0);

    change_faults({"add", "port-down,for=1us"});
    EXPECT_EQ(link_downed(), 1);

    change_faults({"add", "port-down,adapter=softhca0"});
    change_faults({"add", "port-down,for=1us"});  // a port that is down cannot go down
    const Peer latecomer(keep_device_open);
    latecomer.meet();
    change_faults({"clear"});
    EXPECT_EQ(link_downed(), 2);

    change_faults({"add", "port-down,after=10ms,for=1us", "port-down,after=11ms,for=1us"});
    EXPECT_TRUE(eventually([] { return link_downed() >= 4; }));
    change_faults({"clear"});
    EXPECT_EQ(link_downed(), 4);
}

TEST(LinkDowned, CountsEachFaultOnceHoweverShortAndHoweverManySeeIt) {
    if (rerun_with({})) return;
    expect_each_fault_to_count_once();
}

TEST(LinkDowned, CountsTheSameOnInfiniband) {
    if (rerun_with({"--link-layer", "infiniband"})) return;
    expect_each_fault_to_count_once();
}

TEST(LinkDowned, CountsTheOverlappingOutagesOfProgramsAsOne) {
    if (rerun_with({"--fault", "port-down"})) return;
    std::deque<Peer> others;
    while (others.size() < 3) others.emplace_back(keep_device_open).meet();
    EXPECT_EQ(link_downed(), 1);
    others.clear();
    const Device device;
    EXPECT_EQ(link_downed(), 2);
}

TEST(LinkDowned, CountsAnOutageThatAFrameSetsOff) {
    if (rerun_with({"--fault", "port-down,nth=1,qp-index=1,for=1us"})) return;
    const Device device;
    const Pair pair(device, {.type = IBV_QPT_UC});
    EXPECT_EQ(link_downed(), 0);
    pair.a.post({});
    await_event(device, IBV_EVENT_PORT_ERR);
    EXPECT_EQ(link_downed(), 1);
}

TEST(LinkDowned, CountsTheFaultOfAProgramThatOnlyReadsSysfs) {
    if (rerun_with({"--fault", "port-down,after=1ms,for=1us"})) return;
    EXPECT_TRUE(eventually([] { return link_downed() == 1; }));
}

TEST(LinkDowned, CountsWithNoDeviceOpenAndOutlivesTheDaemon) {
    const ScratchFabric fabric;
    const auto succeeds = [&](const char* verb, const Command& words) {
        return run(fabric.command(verb, words)).status == 0;
    };
    ASSERT_TRUE(succeeds("up", {}));
    ASSERT_TRUE(succeeds("fault", {"add", "port-down,for=1us"}));
    ASSERT_TRUE(succeeds("fault", {"add", "port-down"}));
    EXPECT_EQ(stated(fabric, "link_downed"), 2);
    fabric.kill_daemon();
    ASSERT_TRUE(succeeds("up", {}));
    EXPECT_EQ(stated(fabric, "link_downed"), 2);
    EXPECT_THAT(run(fabric.command("stats", {"--prometheus"})).output,
                ::testing::ContainsRegex("softhca_adapter_link_downed_total[^ ]* 2\n"));
}

TEST(Drops, ShowWhatAnUnreliableConnectionLoses) {
    if (rerun_with({"--fault", "drop,nth=2,qp-index=1"})) return;
    const Device device;
    const Buffer source(device, 3000), target(device, 3000);
    const Pair pair(device, {.type = IBV_QPT_UC});
    pair.b.receive({target.all()});
    pair.a.post({IBV_WR_RDMA_WRITE, {source.all()}, target.remote()});
    pair.a.post({IBV_WR_SEND, {source.part(0, 1)}});
    ASSERT_THAT(pair.b.next(), Succeeded());
    EXPECT_EQ(hw_counter("out_of_sequence"), 1);
    EXPECT_EQ(hw_counter("rx_drops"), 1);
    EXPECT_EQ(hw_counter("rx_payload_bytes"), 1);
}

TEST(Drops, AWrongQkeyShowsInThePortsAttributes) {
    if (rerun_with({"--link-layer", "infiniband"})) return;
    const Device device;
    const Pair pair(device, {.type = IBV_QPT_UD});
    const Handle<ibv_ah> handle =
        create_ah(device.pd.get(), {.dlid = device.port().lid, .port_num = 1});
    pair.a.perform({.to = {handle.get(), pair.b.qp->qp_num, usual_qkey + 1}});
    EXPECT_TRUE(eventually([&] { return device.port().qkey_viol_cntr == 1; }));
    EXPECT_EQ(hw_counter("rx_drops"), 1);
    if (is_sanitized || access("/usr/sbin/smpquery", X_OK) != 0)
        GTEST_SKIP() << "PortInfo needs infiniband-diags, and no sanitizer";
    EXPECT_THAT(run({SOFTHCA_COMMAND, "run", "/usr/sbin/smpquery", "-D", "portinfo", "0"},
                    {{"SOFTHCA_FABRIC", std::getenv("SOFTHCA_FABRIC")}})
                    .output,
                ::testing::ContainsRegex("QkeyViolations:\\.+1\n"));
}

TEST(InjectedFaults, IncludeFailedCalls) {
    if (rerun_with({"--fault", "fail=create_cq,nth=3; fail=post_recv"})) return;
    const Device device;
    const Pair pair(device);
    EXPECT_EQ(ibv_create_cq(device.context.get(), 1, nullptr, nullptr, 0), nullptr);
    EXPECT_NE(pair.a.try_receive(), 0);
    EXPECT_EQ(hw_counter("injected_faults"), 2);
}

TEST(Drops, AFrameForNoQpCountsOnTheAdapterThatItWasFor) {
    if (rerun_with({"--address", "127.0.0.2", "--address", "127.0.0.3"})) return;
    const Device first(0), second(1);
    const Qp sender(first, {.type = IBV_QPT_UD}), bystander(second, {.type = IBV_QPT_UD});
    sender.connect({});
    const Handle<ibv_ah> handle = create_ah(first.pd.get(), vector_to(bystander.address().gid));
    sender.perform({.to = {handle.get(), bystander.qp->qp_num + 1}});
    const auto drops = [] { return read_counter("softhca1/ports/1/hw_counters/rx_drops"); };
    EXPECT_TRUE(eventually([&] { return hw_counter("rx_drops") + drops() == 1; }));
    EXPECT_EQ(drops(), 1);
}

class PortCounters : public Lan {};

TEST_P(PortCounters, CountEachLossOfTheCarrierHoweverShort) {
    const Device device = left->open();
    hub->shell("ip link set to-left down");
    await_event(device, IBV_EVENT_PORT_ERR);
    EXPECT_TRUE(eventually([] { return link_downed() == 1; }));
    EXPECT_THAT(run(left->fabric.command("top", {"--interval=10ms"})).output, HasSubstr("DOWN"));
    hub->shell("ip link set to-left up");
    await_event(device, IBV_EVENT_PORT_ACTIVE);

    // Neither the port's owner nor anybody else gets to see this one.
    const pid_t keeper = left->keeper();
    ASSERT_NE(keeper, 0);
    kill(keeper, SIGSTOP);
    hub->shell("ip link set to-left down; ip link set to-left up");
    kill(keeper, SIGCONT);
    EXPECT_TRUE(eventually([] { return link_downed() == 2; }));
    EXPECT_EQ(stated(left->fabric, "link_downed"), 2);
}

TEST_P(PortCounters, CountFramesForWhichTheKernelHadNoRoom) {
    static constexpr std::uint64_t flood = 12'000;
    Peer flooder([&](const SideChannel& test) {
        right->move_in();
        const os::Descriptor sender(socket(AF_INET, SOCK_DGRAM, 0));
        const sockaddr_in to{AF_INET, htons(4791), {inet_addr(left->address.c_str())}};
        const Data junk(1000);
        test.meet();
        for (std::uint64_t i = 0; i < flood; ++i) {
            sendto(sender.get(), junk.data(), junk.size(), 0,
                   reinterpret_cast<const sockaddr*>(&to), sizeof to);
        }
    });
    const Device device = left->open();
    const pid_t keeper = left->keeper();
    ASSERT_NE(keeper, 0);
    EXPECT_EQ(hw_counter("rx_missed_errors"), 0);
    kill(keeper, SIGSTOP);
    flooder.meet();
    EXPECT_EQ(flooder.wait(), 0);
    kill(keeper, SIGCONT);
    EXPECT_TRUE(eventually([] { return hw_counter("rx_missed_errors") > 0; }));
    const std::uint64_t missed = hw_counter("rx_missed_errors");
    EXPECT_LT(missed, flood);
    EXPECT_GE(stated(left->fabric, "port_rcv_errors"), missed);
}

TEST_P(PortCounters, CountFramesThatCouldNotBeSent) {
    const Device device = left->open();
    const Qp qp(device, {.type = IBV_QPT_UD});
    qp.connect({});
    const Buffer buffer(device, 100);
    ibv_gid peer = qp.address().gid;
    ++peer.raw[15];
    const Handle<ibv_ah> handle = create_ah(device.pd.get(), vector_to(peer));
    left->shell("ip link set wire down");
    await_event(device, IBV_EVENT_PORT_ERR);
    for (int i = 0; i < 3; ++i) qp.perform({.local = {buffer.all()}, .to = {handle.get(), 0x100}});
    EXPECT_TRUE(eventually([&] { return stated(left->fabric, "port_xmit_discards") == 3; }));
}

INSTANTIATE_TEST_SUITE_P(Network, PortCounters, ::testing::Values(udp_link, dpdk_link),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace softhca::tests
