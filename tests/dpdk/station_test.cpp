#include "dpdk/neighbour/station.hpp"

#include <gmock/gmock.h>

#include <string>
#include <vector>

namespace softhca::dpdk {
namespace {

using namespace std::chrono_literals;
using Content = Station::Content;
using Kind = NeighbourMessage::Kind;
using Octets = std::vector<std::uint8_t>;
using testing::ElementsAre;
using testing::ElementsAreArray;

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
Octets octets(const std::optional<NeighbourFrame>& frame) {
    return frame ? Octets(frame->bytes().begin(), frame->bytes().end()) : Octets();
}

struct Family {
    const char* name;
    IpAddress a, b, stranger, unspecified;

    friend std::ostream& operator<<(std::ostream& out, const Family& family) {
        return out << family.name;
    }
};

class Stations : public testing::TestWithParam<Family> {
protected:
    Station::Resolution a_seeks_b() { return a.resolve(at.a, at.b, now); }
    void introduce() { a.hear(octets(b.hear(octets(a_seeks_b().solicitation), now)), now); }

    Octets solicitation(const MacAddress& mac, const IpAddress& from, const IpAddress& target) {
        return octets(NeighbourMessage{Kind::solicitation, mac, from, target}.frame());
    }

    Octets datagram(const MacAddress& mac, const IpAddress& destination) {
        using transport::EtherType;
        const bool v4 = destination.is_v4();
        Octets frame(80);
        transport::EthernetHeader{mac, mac_b, v4 ? EtherType::ipv4 : EtherType::ipv6}.write(
            frame.data());
        frame[14] = v4 ? 0x45 : 0x60;
        std::ranges::copy(destination.raw(), &frame[14 + (v4 ? 16 : 24)]);
        return frame;
    }

    const Family& at = GetParam();
    Station a{mac_a, {ip("198.51.100.77"), at.a}};
    Station b{mac_b, {at.b}};
    Time now{1h};
};

INSTANTIATE_TEST_SUITE_P(, Stations,
                         testing::Values(Family{"Arp", ip("198.51.100.1"), ip("198.51.100.2"),
                                                ip("198.51.100.3"), ip("0.0.0.0")},
                                         Family{"Discovery", ip("fe80::1"), ip("fe80::2"),
                                                ip("fe80::3"), ip("::")}),
                         testing::PrintToStringParamName());

TEST_P(Stations, OneExchangeTeachesBothEnds) {
    introduce();
    EXPECT_EQ(a_seeks_b().mac, mac_b);
    const auto back = b.resolve(at.b, at.a, now);
    EXPECT_EQ(back.mac, mac_a);
    EXPECT_FALSE(back.solicitation);
}

TEST_P(Stations, SolicitationIsRepeatedAfterGrowingPauses) {
    std::vector<int> sent_at;
    for (int milliseconds = 0; milliseconds < 500; ++milliseconds, now += 1ms) {
        if (a_seeks_b().solicitation) sent_at.push_back(milliseconds);
    }
    EXPECT_THAT(sent_at, ElementsAre(0, 10, 30, 70, 150, 310, 470));
}

TEST_P(Stations, OldNeighbourIsUsedWhileAskedAgainAndForgottenIfSilent) {
    introduce();
    now += Station::lifetime;
    const auto doubtful = a_seeks_b();
    EXPECT_EQ(doubtful.mac, mac_b);
    EXPECT_TRUE(doubtful.solicitation);
    now += Station::patience;
    EXPECT_FALSE(a_seeks_b().mac);
}

TEST_P(Stations, NeighbourThatMovesIsFollowed) {
    introduce();
    a.hear(solicitation(mac_c, at.b, at.stranger), now);
    EXPECT_EQ(a_seeks_b().mac, mac_c);
}

TEST_P(Stations, OtherPeoplesBusinessIsNeitherAnsweredNorLearned) {
    EXPECT_FALSE(a.hear(solicitation(mac_b, at.b, at.stranger), now));
    EXPECT_FALSE(a_seeks_b().mac);
}

TEST_P(Stations, AddressIsDefendedAgainstAnotherHostButNotAgainstOurOwnKernel) {
    const auto answer =
        NeighbourMessage::parse(octets(a.hear(solicitation(mac_b, at.unspecified, at.a), now)));
    EXPECT_THAT(answer, testing::Optional(testing::Field(&NeighbourMessage::sender, at.a)));
    EXPECT_FALSE(a.hear(solicitation(mac_a, at.unspecified, at.a), now));
    EXPECT_FALSE(a.hear(solicitation(mac_a, at.a, at.a), now));
}

TEST_P(Stations, FloodOfSolicitationsDoesNotEvictANeighbourInUse) {
    introduce();
    IpAddress caller = at.stranger;
    for (std::size_t i = 0; i < 2 * Station::capacity; ++i) {
        caller.bytes[13] = static_cast<std::uint8_t>(0xf0 + (i >> 8));
        caller.bytes[14] = static_cast<std::uint8_t>(i);
        ASSERT_TRUE(a.hear(solicitation(mac_c, caller, at.a), now));
    }
    EXPECT_EQ(a_seeks_b().mac, mac_b);
    caller.bytes[13] = 0xf0;
    EXPECT_FALSE(a.resolve(at.a, caller, now).mac);
}

TEST_P(Stations, TruncatedSolicitationIsIgnored) {
    const Octets whole = solicitation(mac_b, at.b, at.a);
    const std::size_t needed = at.a.is_v4() ? 42 : whole.size();
    for (std::size_t size = 0; size < needed; ++size) {
        const Octets part(whole.data(), whole.data() + size);
        EXPECT_NE(a.classify(part), Content::datagram);
        EXPECT_FALSE(a.hear(part, now)) << size;
    }
}

TEST_P(Stations, OnlyDatagramsForOurMacAndAddressAreOurs) {
    EXPECT_EQ(a.classify(datagram(mac_a, at.a)), Content::datagram);
    EXPECT_EQ(a.classify(datagram(mac_a, ip("198.51.100.77"))), Content::datagram);
    EXPECT_EQ(a.classify(datagram(mac_a, at.stranger)), Content::foreign);
    EXPECT_EQ(a.classify(datagram(mac_c, at.a)), Content::foreign);
    EXPECT_EQ(a.classify(solicitation(mac_b, at.b, at.a)), Content::neighbour_message);
}

TEST(Station, GroupsNeedNoSolicitation) {
    Station station(mac_a, {});
    EXPECT_EQ(station.resolve({}, ip("239.129.2.3"), {}).mac, (MacAddress{1, 0, 0x5e, 1, 2, 3}));
    EXPECT_EQ(station.resolve({}, ip("ff0e::102:304"), {}).mac,
              (MacAddress{0x33, 0x33, 1, 2, 3, 4}));
}

// What Linux sent between 2001:db8::1 on mac_a and 2001:db8::2 on mac_b.
const char* const linux_solicitation =
    "3333ff00000202000000000a86dd6000000000203aff20010db8000000000000000000000001ff02000000"
    "00000000000001ff00000287001c1e0000000020010db8000000000000000000000002010102000000000a";
const char* const linux_advertisement =
    "02000000000a02000000000b86dd6000000000203aff20010db800000000000000000000000220010db800"
    "000000000000000000000188008a686000000020010db8000000000000000000000002020102000000000b";

TEST(Station, DiscoversByteForByteAsLinuxDoes) {
    Station a(mac_a, {ip("2001:db8::1")});
    Station b(mac_b, {ip("2001:db8::2")});
    EXPECT_THAT(octets(a.resolve(ip("2001:db8::1"), ip("2001:db8::2"), {}).solicitation),
                ElementsAreArray(from_hex(linux_solicitation)));
    EXPECT_THAT(octets(b.hear(from_hex(linux_solicitation), {})),
                ElementsAreArray(from_hex(linux_advertisement)));
}

TEST(Station, SolicitationThatWasRoutedOrDamagedIsIgnored) {
    Station b(mac_b, {ip("2001:db8::2")});
    for (const std::size_t offset : {21, 30, 79, 85}) {  // hop limit, source, option length, option
        Octets frame = from_hex(linux_solicitation);
        frame[offset] ^= 1;
        EXPECT_FALSE(b.hear(frame, {})) << offset;
    }
}

}  // namespace
}  // namespace softhca::dpdk
