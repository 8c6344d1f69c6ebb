// The port among Linux hosts, routers and switches.

#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <cstring>
#include <set>

#include "os/error.hpp"
#include "tests/dpdk/plugin/rig.hpp"

namespace softhca::tests {
namespace {

using testing::HasSubstr;
using testing::Not;

const std::string second_wire = "net_af_packet1,iface=wire";

TEST_F(Veth, PingOfAnySizeIsAnsweredOnce) {
    if (run({"sh", "-c", "command -v ping"}).status != 0) GTEST_SKIP() << "there is no ping";
    right->shell("ip address add " + two +
                 "/24 dev wire; ip address add 2001:db8::2/64 dev wire nodad");
    const Fork process([&] {
        const auto end = open_on(*left, wire, {one, "2001:db8::1"});
        const auto ping = [&](const std::string& address, const char* size) {
            return end->serve(
                right->command({"ping", "-nc3", "-i.01", "-w20", "-s", size, address}));
        };
        const auto answered = testing::AllOf(HasSubstr(" 3 received"), Not(HasSubstr("wrong")),
                                             Not(HasSubstr("BAD")), Not(HasSubstr("DUP")));
        for (const char* size : {"0", "57", "1472"}) EXPECT_THAT(ping(one, size), answered);
        for (const char* size : {"0", "57", "1452"})
            EXPECT_THAT(ping("2001:db8::1", size), answered);
        EXPECT_TRUE(end->arrivals.empty());

        left->shell("ip address add " + one + "/24 dev wire");
        EXPECT_THAT(ping(one, "56"), answered);
    });
}

TEST_F(Veth, FramesCrossALinuxRouter) {
    const Host far;
    right->shell(os::text("ip link add beyond type veth peer name wire netns ", far.pid(), R"(
        ip link set beyond up
        echo 1 >/proc/sys/net/ipv4/ip_forward
        echo 1 >/proc/sys/net/ipv6/conf/all/forwarding
        ip address add 198.51.100.126/25 dev wire
        ip address add 198.51.100.254/25 dev beyond
        ip address add fe80::fe/64 dev wire nodad
        ip address add fe80::fe/64 dev beyond nodad
        ip route add 2001:db8:1::/64 dev wire
        ip route add 2001:db8:2::/64 dev beyond)"));
    far.shell("ip link set wire up");
    const Fork process([&] {
        const auto exchange = [&](const std::string& here, const std::string& near_gateway,
                                  const std::string& there, const std::string& far_gateway) {
            const auto a = open_on(*left, wire + ",gateway=" + near_gateway, {here});
            const auto b = open_on(far, second_wire + ",gateway=" + far_gateway, {there});
            ASSERT_TRUE(reaches(*a, *b, there)) << there;
            ASSERT_TRUE(reaches(*b, *a, here)) << here;
        };
        exchange("198.51.100.1/25", "198.51.100.126", "198.51.100.129/25", "198.51.100.254");
        exchange("2001:db8:1::1/64", "fe80::fe", "2001:db8:2::1/64", "fe80::fe");
    });
}

TEST(DpdkRoute, FramesWithNoWayToGoAreDroppedWithOneWarning) {
    const Fork process([] {
        Endpoint end("net_null0", {one + "/25"});
        testing::internal::CaptureStderr();
        for (std::uint32_t i = 0; i < 100; ++i) end.offer("198.51.100.200", i);
        EXPECT_THAT(testing::internal::GetCapturedStderr(),
                    testing::MatchesRegex("[^\n]*outside 198.51.100.1/25; add ,gateway=[^\n]*\n"));
        EXPECT_TRUE(end.port->flush());
    });
}

/// Sees what arrives on this host's "wire".
class TagWatcher {
public:
    TagWatcher() : socket_(socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK, 0)) {
        const int on = 1;
        setsockopt(socket_.get(), SOL_PACKET, PACKET_AUXDATA, &on, sizeof on);
        setsockopt(socket_.get(), SOL_PACKET, PACKET_IGNORE_OUTGOING, &on, sizeof on);
        const sockaddr_ll where{AF_PACKET, htons(ETH_P_ALL),
                                static_cast<int>(if_nametoindex("wire"))};
        os::check(bind(socket_.get(), reinterpret_cast<const sockaddr*>(&where), sizeof where),
                  "bind");
    }

    /// The tags so far; 0 stands for none.
    std::set<unsigned> tags() const {
        std::set<unsigned> seen;
        for (;;) {
            alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(tpacket_auxdata))> control{};
            msghdr message{.msg_control = control.data(), .msg_controllen = control.size()};
            if (recvmsg(socket_.get(), &message, 0) < 0) return seen;
            tpacket_auxdata details{};
            std::memcpy(&details, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof details);
            seen.insert(details.tp_vlan_tci);
        }
    }

private:
    os::Descriptor socket_;
};

TEST_F(Veth, EverythingOnAVlanIsTaggedAndOtherVlansAreNotHeard) {
    const Fork process([&] {
        const auto b = open_on(*right, second_wire + ",vlan=7", {two, "fe80::2"});
        const auto plain = open_on(*right, "net_af_packet2,iface=wire", {nobody});
        const TagWatcher watcher;
        auto a = open_on(*left, wire + ",vlan=7", {one, "fe80::1"});
        a->traffic_class = 3 << 5;
        ASSERT_TRUE(reaches(*a, *b, two, 1500));
        ASSERT_TRUE(reaches(*a, *b, "fe80::2", 1500));
        ASSERT_TRUE(reaches(*b, *a, one));
        EXPECT_THAT(watcher.tags(), testing::ElementsAre(7, 3 << 13 | 7));

        // A group's frames need no neighbour, so they are sent whoever listens.
        const std::string group = "239.1.2.3";
        b->port->join(parsed(group));
        plain->port->join(parsed(group));
        const auto reopen = [&](const char* arguments) {
            a.reset();
            a = open_on(*left, wire + arguments, {one});
        };
        reopen(",vlan=8");
        a->send(group, 1);
        reopen(",vlan=7");
        ASSERT_TRUE(reaches(*a, *b, group));
        reopen("");
        ASSERT_TRUE(reaches(*a, *plain, group));
        reopen(",vlan=7");
        ASSERT_TRUE(reaches(*a, *b, group));
    });
}

TEST_F(Veth, SnoopingSwitchLearnsOurGroupsByAskingAndForgetsThem) {
    if (run(right->command({"ip", "link", "add", "name", "switch", "type", "bridge"})).status !=
        0) {
        GTEST_SKIP() << "this kernel has no bridges";
    }
    right->shell(R"(ip link set switch type bridge mcast_last_member_interval 1
        ip address add fe80::fe/64 dev switch nodad
        ip link set switch up
        ip link set wire master switch)");
    const Fork process([&] {
        const auto end = open_on(*left, wire, {"fe80::1", one});
        const auto switch_knows = [&](const std::string& group) {
            return right->shell("bridge mdb").find("port wire grp " + group) != std::string::npos;
        };
        const std::array<std::string, 2> groups{"239.1.2.3", "ff0e::123"};
        for (const std::string& group : groups) {
            end->port->join(parsed(group));
            EXPECT_TRUE(eventually([&] { return switch_knows(group); })) << group;
        }
        EXPECT_TRUE(switch_knows("ff02::1:ff00:1"));

        // Only a query is left to draw a report: without is_up(), the port repeats none.
        right->shell("ip link set wire nomaster; ip link set wire master switch");
        EXPECT_FALSE(switch_knows(groups[0]));
        // In one command the querier would start first, and might pause for the default 31 s.
        right->shell(R"(ip link set switch type bridge mcast_startup_query_interval 10 \
            mcast_startup_query_count 1000 mcast_query_response_interval 1
            ip link set switch type bridge mcast_querier 1)");
        for (const std::string& group : groups) {
            EXPECT_TRUE(end->poll_until([&] { return switch_knows(group); })) << group;
            end->port->leave(parsed(group));
            EXPECT_TRUE(eventually([&] { return !switch_knows(group); })) << group;
        }
    });
}

TEST_F(Veth, OnlyJoinedGroupsAreHeard) {
    const Fork process([&] {
        const auto a = open_on(*left, wire, {"fe80::1", one});
        const auto b = open_on(*right, second_wire, {"fe80::2", two});
        // Each pair has one Ethernet address.
        for (const auto& [group, other] :
             {std::pair("239.1.2.3", "239.129.2.3"), std::pair("ff0e::123", "ff05::123")}) {
            a->port->join(parsed(group));
            b->port->join(parsed(group));
            a->send(other, 1);
            ASSERT_TRUE(reaches(*a, *b, group));
            b->port->leave(parsed(group));
            a->send(group, 1);
            ASSERT_TRUE(reaches(*a, *b, two));
            ASSERT_TRUE(reaches(*b, *a, one));
        }
        EXPECT_THROW(a->port->join(parsed(two)), std::exception);
    });
}

TEST_F(Veth, PortFollowsItsInterfaceDownAndUpAndItsMtu) {
    const Fork process([&] {
        const auto a = open_on(*left, wire, {one});
        const auto b = open_on(*right, second_wire, {two});
        ASSERT_TRUE(reaches(*a, *b, two));

        left->shell("ip link set wire down");
        EXPECT_FALSE(a->port->is_up());
        EXPECT_FALSE(b->port->is_up());
        a->send(two, 5000);
        b->send(one, 5000);
        left->shell("ip link set wire mtu 1300 up");
        EXPECT_TRUE(a->port->is_up());
        EXPECT_TRUE(b->port->is_up());
        EXPECT_EQ(a->port->mtu(), 1300U);
        ASSERT_TRUE(reaches(*a, *b, two, 1300));
        ASSERT_TRUE(reaches(*b, *a, one, 1300));

        for (const Host* host : {left.get(), right.get()}) host->shell("ip link set wire mtu 9000");
        EXPECT_TRUE(a->port->is_up() && b->port->is_up());
        EXPECT_GT(a->port->mtu(), 1500U);
        ASSERT_TRUE(reaches(*a, *b, two, a->port->mtu()));

        left->shell("ip link delete wire");
        EXPECT_FALSE(a->port->is_up());
    });
}

}  // namespace
}  // namespace softhca::tests
