#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "dpdk/neighbour/datagram.hpp"
#include "dpdk/neighbour/ip_host.hpp"
#include "dpdk/neighbour/memberships.hpp"
#include "dpdk/neighbour/routing_table.hpp"
#include "os/error.hpp"

namespace softhca::dpdk {
namespace {

using namespace std::chrono_literals;
using Content = IpHost::Content;
using Kind = NeighbourMessage::Kind;
using Octets = std::vector<std::uint8_t>;
using testing::ElementsAre;
using testing::ElementsAreArray;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;
using Protocol = ControlMessage::Protocol;

constexpr MacAddress mac_a{2, 0, 0, 0, 0, 0xa};
constexpr MacAddress mac_b{2, 0, 0, 0, 0, 0xb};
constexpr MacAddress mac_c{2, 0, 0, 0, 0, 0xc};

IpAddress ip(const std::string& text) {
    return IpAddress::parse(text).value_or(IpAddress{});
}

Octets from_hex(const std::string& hex) {
    Octets bytes;
    for (std::size_t i = 0; i < hex.size(); i += 2) {
        bytes.push_back(static_cast<std::uint8_t>(std::stoi(hex.substr(i, 2), nullptr, 16)));
    }
    return bytes;
}

/// Empty if there is no frame.
Octets octets(const std::optional<ControlFrame>& frame) {
    return frame.value_or(Octets());
}

struct Family {
    const char* name;
    IpAddress a, b, stranger, unspecified, group, other_group, all_hosts;

    friend std::ostream& operator<<(std::ostream& out, const Family& family) {
        return out << family.name;
    }
};

class IpHosts : public testing::TestWithParam<Family> {
protected:
    IpHost::Resolution a_seeks_b() { return a.resolve(at.a, at.b, now); }
    void exchange_addresses() {
        a.receive(octets(b.receive(octets(a_seeks_b().solicitation), now)), now);
    }

    Octets solicitation(const MacAddress& mac, const IpAddress& from, const IpAddress& target) {
        return octets(NeighbourMessage{Kind::solicitation, mac, from, target}.frame());
    }

    Octets datagram(const MacAddress& mac, const IpAddress& to, const IpAddress& from = {}) {
        const bool v4 = to.is_v4();
        Octets frame(80);
        transport::EthernetHeader{mac, mac_b, transport::ether_type_of(to)}.write(frame.data());
        frame[14] = v4 ? 0x45 : 0x60;
        frame[14 + (v4 ? 9 : 6)] = 17;
        std::ranges::copy(Bytes(from.bytes).last(to.raw().size()), &frame[14 + (v4 ? 12 : 8)]);
        std::ranges::copy(to.raw(), &frame[14 + (v4 ? 16 : 24)]);
        if (v4) {
            const std::uint16_t checksum = checksum_from(word_sum(Bytes(frame).subspan(14, 20)));
            frame[24] = static_cast<std::uint8_t>(checksum >> 8);
            frame[25] = static_cast<std::uint8_t>(checksum);
        }
        return frame;
    }

    Octets ping(const IpAddress& from, const IpAddress& to) {
        Octets body(21, 7);
        body[0] = to.is_v4() ? 8 : 128;
        const Protocol protocol = to.is_v4() ? Protocol::icmp : Protocol::icmpv6;
        return ControlMessage{mac_b, from, to, protocol, 64, body}.frame(mac_a);
    }

    bool a_answers(const Octets& frame) {
        const auto message = ControlMessage::parse(frame);
        return message && a.echo(*message, now);
    }

    /// The `number`th of many hosts.
    IpAddress caller(std::size_t number) const {
        IpAddress address = at.stranger;
        address.bytes[13] = static_cast<std::uint8_t>(0xc0 + (number >> 8));
        address.bytes[14] = static_cast<std::uint8_t>(number);
        return address;
    }

    void query(const IpAddress& subject) {
        const bool v4 = subject.is_v4();
        Octets head(v4 ? 4 : 8);
        head[0] = v4 ? 0x11 : 130;
        const Octets body = concatenate({head, subject.raw()});
        const Protocol protocol = v4 ? Protocol::igmp : Protocol::icmpv6;
        EXPECT_TRUE(groups.receive({mac_b, at.b, at.all_hosts, protocol, 1, body}));
    }

    /// The groups that are reported once `pause` has passed.
    std::vector<IpAddress> reported_after(Time::duration pause) {
        std::vector<IpAddress> reported;
        for (const Octets& frame : groups.take_due_reports(now += pause)) {
            reported.push_back(ControlMessage::parse(frame).value_or(ControlMessage{}).destination);
        }
        return reported;
    }

    const Family& at = GetParam();
    IpHost a{mac_a, {ip("198.51.100.77"), at.a}};
    IpHost b{mac_b, {at.b}};
    Memberships groups{mac_a, {}};
    Time now{1h};
};

INSTANTIATE_TEST_SUITE_P(
    , IpHosts,
    testing::Values(Family{"Arp", ip("198.51.100.1"), ip("198.51.100.2"), ip("198.51.100.3"),
                           ip("0.0.0.0"), ip("239.1.2.3"), ip("239.1.2.4"), ip("224.0.0.1")},
                    Family{"Discovery", ip("fe80::1"), ip("fe80::2"), ip("fe80::3"), ip("::"),
                           ip("ff0e::3"), ip("ff0e::4"), ip("ff02::1")}),
    testing::PrintToStringParamName());

TEST_P(IpHosts, OneExchangeTeachesBothEnds) {
    exchange_addresses();
    EXPECT_EQ(a_seeks_b().mac, mac_b);
    const auto back = b.resolve(at.b, at.a, now);
    EXPECT_EQ(back.mac, mac_a);
    EXPECT_FALSE(back.solicitation);
}

TEST_P(IpHosts, SolicitationIsRepeatedAfterGrowingPauses) {
    std::vector<int> sent_at;
    for (int milliseconds = 0; milliseconds < 500; ++milliseconds, now += 1ms) {
        if (a_seeks_b().solicitation) sent_at.push_back(milliseconds);
    }
    EXPECT_THAT(sent_at, ElementsAre(0, 10, 30, 70, 150, 310, 470));
}

TEST_P(IpHosts, OldNeighbourIsUsedWhileAskedAgainAndForgottenIfSilent) {
    exchange_addresses();
    now += IpHost::lifetime;
    const auto doubtful = a_seeks_b();
    EXPECT_EQ(doubtful.mac, mac_b);
    EXPECT_TRUE(doubtful.solicitation);
    now += IpHost::resolution_timeout;
    EXPECT_FALSE(a_seeks_b().mac);
}

TEST_P(IpHosts, NeighbourThatMovesIsFollowed) {
    exchange_addresses();
    a.receive(solicitation(mac_c, at.b, at.stranger), now);
    EXPECT_EQ(a_seeks_b().mac, mac_c);
}

TEST_P(IpHosts, OtherPeoplesBusinessIsNeitherAnsweredNorLearned) {
    EXPECT_FALSE(a.receive(solicitation(mac_b, at.b, at.stranger), now));
    EXPECT_FALSE(a_seeks_b().mac);
}

TEST_P(IpHosts, AddressIsDefendedAgainstAnotherHostButNotAgainstOurOwnKernel) {
    const auto answer =
        NeighbourMessage::parse(octets(a.receive(solicitation(mac_b, at.unspecified, at.a), now)));
    EXPECT_THAT(answer, testing::Optional(testing::Field(&NeighbourMessage::sender, at.a)));
    EXPECT_FALSE(a.receive(solicitation(mac_a, at.unspecified, at.a), now));
    EXPECT_FALSE(a.receive(solicitation(mac_a, at.a, at.a), now));
}

TEST_P(IpHosts, NeighbourThatMovesSilentlyIsFoundAgain) {
    exchange_addresses();
    now += IpHost::lifetime;
    const unsigned before = a.generation();
    IpHost moved(mac_c, {at.b});
    a.receive(octets(moved.receive(octets(a_seeks_b().solicitation), now)), now);
    EXPECT_EQ(a_seeks_b().mac, mac_c);
    EXPECT_NE(a.generation(), before);
}

TEST_P(IpHosts, LinkUpAnnouncesTheAddressesAndMarksNeighboursStale) {
    exchange_addresses();
    IpHost successor(mac_c, {at.b});
    for (const Octets& frame : successor.on_link_up()) EXPECT_FALSE(a.receive(frame, now));
    EXPECT_EQ(a_seeks_b().mac, mac_c);
    EXPECT_FALSE(a_seeks_b().solicitation);
    a.on_link_up();
    EXPECT_TRUE(a_seeks_b().solicitation);
}

TEST_P(IpHosts, FloodsDoNotEvictANeighbourInUse) {
    exchange_addresses();
    const unsigned before = a.generation();
    constexpr std::size_t flood = IpHost::capacity + 50;
    for (std::size_t i = 0; i < flood; ++i, now += 1ms) {
        ASSERT_TRUE(a.receive(solicitation(mac_c, caller(i), at.a), now));
    }
    EXPECT_EQ(a.generation(), before);
    EXPECT_FALSE(a.resolve(at.a, caller(0), now).mac);
    for (std::size_t i = 0; i < flood; ++i) a.resolve(at.a, caller(flood + i), now);
    EXPECT_EQ(a_seeks_b().mac, mac_b);
}

TEST_P(IpHosts, FloodsAreAnsweredInPartAndANeighbourInUseAlways) {
    exchange_addresses();
    unsigned advertisements = 0;
    unsigned echoes = 0;
    for (std::size_t i = 0; i < 500; ++i) {
        advertisements += a.receive(solicitation(mac_c, caller(i), at.a), now).has_value();
        echoes += a_answers(ping(caller(i), at.a));
    }
    EXPECT_EQ(advertisements, IpHost::max_advertisements);
    EXPECT_EQ(echoes, IpHost::max_echo_replies);
    EXPECT_TRUE(a.receive(solicitation(mac_b, at.b, at.a), now));
    now += IpHost::rate_period;
    EXPECT_TRUE(a_answers(ping(at.b, at.a)));
}

TEST_P(IpHosts, OnlyAWholeAndSoundPingForUsIsAnswered) {
    Octets whole = ping(at.b, at.a);
    EXPECT_EQ(a.classify(whole), Content::control);
    EXPECT_TRUE(a_answers(whole));
    EXPECT_FALSE(a_answers(ping(at.b, at.stranger)));
    EXPECT_FALSE(a_answers(ping(at.group, at.a)));
    for (std::size_t size = 0; size < whole.size(); ++size) {
        EXPECT_FALSE(a_answers(Octets(whole.data(), whole.data() + size))) << size;
    }
    whole.back() ^= 1;
    EXPECT_FALSE(a_answers(whole));
}

TEST_P(IpHosts, GroupIsReportedTwiceThenWhenAskedForUntilItIsLeft) {
    groups.join(at.group);
    groups.join(at.all_hosts);
    EXPECT_THAT(reported_after(0s), ElementsAre(at.group));
    EXPECT_THAT(reported_after(Memberships::repeat_interval), ElementsAre(at.group));
    query(at.other_group);
    EXPECT_THAT(reported_after(1min), IsEmpty());
    query(at.unspecified);
    EXPECT_THAT(reported_after(0s), ElementsAre(at.group));
    query(at.group);
    EXPECT_THAT(reported_after(0s), IsEmpty());
    EXPECT_THAT(reported_after(Memberships::shortest_interval), ElementsAre(at.group));

    EXPECT_TRUE(groups.has_joined(at.group));
    EXPECT_TRUE(groups.leave(at.group));
    EXPECT_FALSE(groups.has_joined(at.group));
    query(at.unspecified);
    EXPECT_THAT(reported_after(1min), IsEmpty());
}

TEST_P(IpHosts, OurOwnDatagramsToAGroupAreNotHeard) {
    const MacAddress mac = transport::multicast_mac(at.group);
    EXPECT_EQ(a.classify(datagram(mac, at.group, at.b)), Content::group_datagram);
    EXPECT_EQ(a.classify(datagram(mac, at.group, at.a)), Content::foreign);
}

TEST_P(IpHosts, DamagedIpv4HeaderIsRefusedUnlessTheNicVouchesForIt) {
    Octets frame = datagram(mac_a, ip("198.51.100.77"));
    frame[22] ^= 1;
    EXPECT_EQ(a.classify(frame), Content::foreign);
    EXPECT_EQ(a.classify(frame, IpHost::Checksum::good), Content::datagram);
}

TEST_P(IpHosts, TruncatedSolicitationIsIgnored) {
    const Octets whole = solicitation(mac_b, at.b, at.a);
    const std::size_t needed = at.a.is_v4() ? 42 : whole.size();
    for (std::size_t size = 0; size < needed; ++size) {
        const Octets part(whole.data(), whole.data() + size);
        EXPECT_NE(a.classify(part), Content::datagram);
        EXPECT_FALSE(a.receive(part, now)) << size;
    }
}

TEST_P(IpHosts, OnlyDatagramsForOurMacAndAddressAreOurs) {
    EXPECT_EQ(a.classify(datagram(mac_a, at.a)), Content::datagram);
    EXPECT_EQ(a.classify(datagram(mac_a, ip("198.51.100.77"))), Content::datagram);
    EXPECT_EQ(a.classify(datagram(mac_a, at.stranger)), Content::foreign);
    EXPECT_EQ(a.classify(datagram(mac_c, at.a)), Content::foreign);
    EXPECT_EQ(a.classify(solicitation(mac_b, at.b, at.a)), Content::control);
}

TEST(Memberships, GroupThatSolicitationsComeToIsReportedButNotJoined) {
    const IpAddress solicited = ip("ff02::1:ff00:1");
    Memberships groups(mac_a, std::array{ip("2001:db8::1")});
    EXPECT_FALSE(groups.has_joined(solicited));
    groups.join(solicited);
    EXPECT_FALSE(groups.leave(solicited));
    groups.renew();
    EXPECT_THAT(groups.take_due_reports({}), SizeIs(1));
}

TEST(Memberships, NicMustHearAllHostsSolicitationsAndJoinedGroups) {
    const MacAddress all_hosts{1, 0, 0x5e, 0, 0, 1}, joined{1, 0, 0x5e, 1, 2, 3};
    const MacAddress all_v6_nodes{0x33, 0x33, 0, 0, 0, 1}, solicited{0x33, 0x33, 0xff, 0, 0, 1};
    Memberships groups(mac_a, std::array{ip("2001:db8::1")});
    groups.join(ip("239.1.2.3"));
    groups.join(ip("239.129.2.3"));
    EXPECT_THAT(groups.link_addresses(), ElementsAre(all_hosts, joined, all_v6_nodes, solicited));
    groups.leave(ip("239.1.2.3"));
    EXPECT_THAT(groups.link_addresses(), SizeIs(4)) << "the other group has the same address";
    groups.leave(ip("239.129.2.3"));
    EXPECT_THAT(groups.link_addresses(), ElementsAre(all_hosts, all_v6_nodes, solicited));
}

TEST(RoutingTable, OnlyWhatIsOffTheLinkGoesToTheGateway) {
    const RoutingTable v4(ip("198.51.100.1"), 25, ip("198.51.100.126"));
    for (const char* near : {"198.51.100.127", "169.254.1.1", "239.1.2.3", "fe80::2"}) {
        EXPECT_EQ(v4.next_hop(ip(near)), ip(near));
    }
    EXPECT_EQ(v4.next_hop(ip("198.51.100.128")), ip("198.51.100.126"));

    const RoutingTable v6(ip("2001:db8::1"), 64, ip("fe80::fe"));
    EXPECT_EQ(v6.next_hop(ip("2001:db8::2")), ip("2001:db8::2"));
    EXPECT_EQ(v6.next_hop(ip("2001:db8:0:1::2")), ip("fe80::fe"));

    EXPECT_FALSE(RoutingTable(ip("198.51.100.1"), 32, {}).next_hop(ip("198.51.100.2")));
    EXPECT_EQ(RoutingTable(ip("198.51.100.1"), 0, {}).next_hop(ip("198.51.100.200")),
              ip("198.51.100.200"));
}

TEST(RoutingTable, UselessGatewayIsRefusedWithTheCure) {
    const auto refusal = [](unsigned prefix_length, const char* gateway) -> std::string {
        try {
            return RoutingTable(ip("198.51.100.1"), prefix_length, ip(gateway)).prefix();
        } catch (const os::Error& error) {
            return error.what();
        }
    };
    EXPECT_THAT(refusal(0, "198.51.100.254"), HasSubstr("--address 198.51.100.1/24"));
    EXPECT_THAT(refusal(25, "198.51.100.254"), HasSubstr("outside 198.51.100.1/25"));
    EXPECT_THAT(refusal(24, "fe80::1"), HasSubstr("IPv4 address"));
    EXPECT_THAT(refusal(24, "198.51.100.1"), HasSubstr("cannot be a router"));
}

TEST(IpHost, GroupsNeedNoSolicitation) {
    IpHost host(mac_a, {});
    EXPECT_EQ(host.resolve({}, ip("239.129.2.3"), {}).mac, (MacAddress{1, 0, 0x5e, 1, 2, 3}));
    EXPECT_EQ(host.resolve({}, ip("ff0e::102:304"), {}).mac, (MacAddress{0x33, 0x33, 1, 2, 3, 4}));
}

// What Linux sent between 2001:db8::1 on mac_a and 2001:db8::2 on mac_b.
const char* const linux_solicitation =
    "3333ff00000202000000000a86dd6000000000203aff20010db8000000000000000000000001ff02000000"
    "00000000000001ff00000287001c1e0000000020010db8000000000000000000000002010102000000000a";
const char* const linux_advertisement =
    "02000000000a02000000000b86dd6000000000203aff20010db800000000000000000000000220010db800"
    "000000000000000000000188008a686000000020010db8000000000000000000000002020102000000000b";

TEST(IpHost, DiscoversByteForByteAsLinuxDoes) {
    IpHost a(mac_a, {ip("2001:db8::1")});
    IpHost b(mac_b, {ip("2001:db8::2")});
    EXPECT_THAT(octets(a.resolve(ip("2001:db8::1"), ip("2001:db8::2"), {}).solicitation),
                ElementsAreArray(from_hex(linux_solicitation)));
    EXPECT_THAT(octets(b.receive(from_hex(linux_solicitation), {})),
                ElementsAreArray(from_hex(linux_advertisement)));
}

TEST(IpHost, SolicitationThatWasRoutedOrDamagedIsIgnored) {
    IpHost b(mac_b, {ip("2001:db8::2")});
    for (const std::size_t offset : {21, 30, 79, 85}) {  // hop limit, source, option length, option
        Octets frame = from_hex(linux_solicitation);
        frame[offset] ^= 1;
        EXPECT_FALSE(b.receive(frame, {})) << offset;
    }
}

}  // namespace
}  // namespace softhca::dpdk
