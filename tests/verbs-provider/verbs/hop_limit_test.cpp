// Hop limits: unicast has the IP route's, as on Linux, and multicast has the program's.
#include <bit>
#include <cstring>

#include "tests/transport/wire/frames.hpp"
#include "tests/verbs-provider/verbs/addressing.hpp"
#include "tests/verbs-provider/verbs/lan.hpp"

namespace softhca::tests {
namespace {

/// Of the datagram that has arrived in `inbox`.
int hop_limit_in(const Buffer& inbox, bool is_v4) {
    constexpr std::size_t ipv4_ttl = grh_size - 20 + 8;
    return inbox.bytes[is_v4 ? ipv4_ttl : offsetof(ibv_grh, hop_limit)];
}

using HopLimit = VerbsTest;

TEST_F(HopLimit, OfAConnectionIsTheRoutes) {
    const Pair pair(device);
    ASSERT_EQ(pair.a.transition(IBV_QPS_RTR).attributes.ah_attr.grh.hop_limit, 1);
    EXPECT_EQ(pair.a.query().ah_attr.grh.hop_limit, 64);
}

TEST_F(HopLimit, OfADatagramForAGroupIsTheProgramsOwn) {
    const auto group = std::bit_cast<ibv_gid>(transport::ip("233.252.0.1"));
    const Buffer inbox(device, grh_size);
    const Qp qp(device, {.type = IBV_QPT_UD});
    qp.connect({});
    qp.receive({inbox.all()});
    must(ibv_attach_mcast(qp.qp.get(), &group, 0), "ibv_attach_mcast");
    const auto ah = create_ah(device.pd.get(), vector_to(group));
    EXPECT_THAT(qp.perform({.flags = 0, .to = {ah.get(), 0xffffff}}), Succeeded());
    EXPECT_EQ(hop_limit_in(inbox, true), vector_to(group).grh.hop_limit);
    must(ibv_detach_mcast(qp.qp.get(), &group, 0), "ibv_detach_mcast");
}

/// Two machines on different subnets, and a router between them.
class AcrossARouter : public LinkTest {
protected:
    void SetUp() override {
        LinkTest::SetUp();
        if (IsSkipped()) return;
        router.emplace().shell(is_v4() ? "echo 1 >/proc/sys/net/ipv4/ip_forward"
                                       : "echo 1 >/proc/sys/net/ipv6/conf/all/forwarding;"
                                         "echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad");
        connect(left.emplace(GetParam(), 2), 1);
        connect(right.emplace(GetParam(), 130), 129);
    }

    static bool is_v4() { return GetParam().subnet.ends_with('.'); }

    std::optional<Host> router;
    std::optional<Machine> left, right;

private:
    void connect(Machine& machine, int gateway_number) const {
        const std::string gateway = os::text(GetParam().subnet, gateway_number);
        const std::string prefix = is_v4() ? "/25" : "/120";
        const std::string no_dad = is_v4() ? "" : " nodad";
        const std::string port = os::text("port", gateway_number);
        router->shell(os::text("ip link add ", port, " type veth peer name wire netns ",
                               machine.pid(), "; ip link set ", port, " up; ip address add ",
                               gateway, prefix, no_dad, " dev ", port));
        machine.shell(os::text("ip link set wire addrgenmode none gso_max_segs 1;",
                               "ip link set wire up; ip address add ", machine.address, prefix,
                               no_dad, " dev wire; ip route add default via ", gateway));
        ASSERT_TRUE(eventually([&] {
            return machine.shell("ip link show wire").find("state UP") != std::string::npos &&
                   router->shell("ip link show " + port).find("state UP") != std::string::npos;
        }));
        if (GetParam().option == "udp") return;
        machine.address += prefix;
        machine.link.option += ",gateway=" + gateway;
    }
};

TEST_P(AcrossARouter, UnicastArrivesThoughTheProgramAsksForOneHop) {
    Peer receiver([&](const SideChannel& test) {
        const Device device = right->open();
        const Buffer inbox(device, grh_size);
        const Qp connected(device), mailbox(device, {.type = IBV_QPT_UD});
        mailbox.connect({});
        mailbox.receive({inbox.all()});
        test.connect(connected);
        test.tell(mailbox.address());
        EXPECT_THAT(mailbox.next(), Succeeded());
        EXPECT_EQ(hop_limit_in(inbox, is_v4()), 63);
    });
    const Device device = left->open();
    const Qp connected(device, {.timeout = 17}), sender(device, {.type = IBV_QPT_UD});
    receiver.connect(connected);
    const auto mailbox = receiver.hear<QpAddress>();
    ASSERT_THAT(connected.perform({IBV_WR_RDMA_WRITE}), Succeeded());

    ibv_ah_attr one_hop = vector_to(mailbox.gid);
    one_hop.grh.hop_limit = 1;
    const auto ah = create_ah(device.pd.get(), one_hop);
    sender.connect({});
    EXPECT_THAT(sender.perform({.to = {ah.get(), mailbox.qpn}}), Succeeded());
    EXPECT_EQ(receiver.wait(), 0);
}

INSTANTIATE_TEST_SUITE_P(Network, AcrossARouter,
                         ::testing::Values(udp_link, udp6_link, dpdk_link,
                                           Link{"DpdkIpv6", dpdk_link.option, false,
                                                udp6_link.subnet}),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace softhca::tests
