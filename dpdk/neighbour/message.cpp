#include "dpdk/neighbour/message.hpp"

#include <algorithm>
#include <initializer_list>

namespace softhca::dpdk {
namespace {

using transport::EthernetHeader;
using transport::EtherType;
using Kind = NeighbourMessage::Kind;

constexpr std::size_t shortest_ethernet_frame = 60;

/// Ethernet, IPv4, their addresses' sizes, and the high byte of the operation.
constexpr std::array<std::uint8_t, 7> arp_preamble{0, 1, 8, 0, 6, 4, 0};
constexpr std::size_t arp_size = 28;
constexpr std::uint8_t arp_request = 1;
constexpr std::uint8_t arp_reply = 2;

constexpr std::size_t ipv6_header_size = 40;
constexpr std::uint8_t icmpv6 = 58;
constexpr std::uint8_t unrouted_hop_limit = 255;
constexpr std::size_t discovery_size = 24;  ///< without options
constexpr std::uint8_t solicitation_type = 135;
constexpr std::uint8_t advertisement_type = 136;
constexpr std::uint8_t solicited_flag = 0x40;
constexpr std::uint8_t override_flag = 0x20;
constexpr std::size_t option_unit = 8;
constexpr std::uint8_t source_mac_option = 1;
constexpr std::uint8_t target_mac_option = 2;
constexpr IpAddress all_nodes{{0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};

MacAddress mac_at(Bytes bytes, std::size_t offset) {
    MacAddress mac{};
    std::ranges::copy(bytes.subspan(offset, mac.size()), mac.begin());
    return mac;
}

IpAddress solicited_node_group(const IpAddress& address) {
    const Bytes low = address.raw().last(3);
    return {{0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0xff, low[0], low[1], low[2]}};
}

/// Zero for a datagram whose checksum is right. The datagram's size is even.
std::uint16_t icmpv6_checksum(Bytes datagram) {
    std::size_t sum = icmpv6 + datagram.size() - ipv6_header_size;
    for (std::size_t i = 8; i < datagram.size(); i += 2) sum += datagram[i] << 8 | datagram[i + 1];
    while (sum > 0xffff) sum = (sum >> 16) + (sum & 0xffff);
    return static_cast<std::uint16_t>(~sum);
}

std::optional<NeighbourMessage> parse_arp(Bytes arp) {
    if (arp.size() < arp_size || !std::ranges::equal(arp.first(7), arp_preamble)) return {};
    if (arp[7] != arp_request && arp[7] != arp_reply) return {};
    return NeighbourMessage{arp[7] == arp_request ? Kind::solicitation : Kind::advertisement,
                            mac_at(arp, 8), IpAddress::from(arp.subspan(14, 4)),
                            IpAddress::from(arp.subspan(24, 4))};
}

std::optional<NeighbourMessage> parse_discovery(Bytes datagram, MacAddress sender_mac) {
    if (!is_neighbour_discovery(datagram) || datagram[7] != unrouted_hop_limit) return {};
    const std::size_t size = datagram[4] << 8 | datagram[5];
    if (size < discovery_size || size % option_unit != 0) return {};
    if (ipv6_header_size + size > datagram.size()) return {};
    const Bytes icmp = datagram.subspan(ipv6_header_size, size);
    if (icmp[1] != 0 || icmpv6_checksum(datagram.first(ipv6_header_size + size)) != 0) return {};

    const bool asks = icmp[0] == solicitation_type;
    for (Bytes options = icmp.subspan(discovery_size); !options.empty();) {
        const std::size_t length = options[1] * option_unit;
        if (length == 0 || length > options.size()) return {};
        if (options[0] == (asks ? source_mac_option : target_mac_option)) {
            sender_mac = mac_at(options, 2);
        }
        options = options.subspan(length);
    }

    const auto source = IpAddress::from(datagram.subspan(8, 16));
    const auto destination = IpAddress::from(datagram.subspan(24, 16));
    const auto subject = IpAddress::from(icmp.subspan(8, 16));
    if (source.is_v4() || subject.is_v4()) return {};
    if (asks) return NeighbourMessage{Kind::solicitation, sender_mac, source, subject};
    return NeighbourMessage{Kind::advertisement, sender_mac, subject, destination};
}

class Composer {
public:
    explicit Composer(const EthernetHeader& header) { header.write(frame.storage.data()); }

    Composer& add(Bytes bytes) {
        std::ranges::copy(bytes, frame.storage.begin() + frame.size);
        frame.size += bytes.size();
        return *this;
    }
    Composer& add(std::initializer_list<std::uint8_t> bytes) { return add(Bytes(bytes)); }

    NeighbourFrame frame{.size = EthernetHeader::size};
};

NeighbourFrame arp_frame(const NeighbourMessage& message, const MacAddress& target_mac) {
    const bool asks = message.kind == Kind::solicitation;
    Composer out(
        {asks ? transport::broadcast_mac : target_mac, message.sender_mac, EtherType::arp});
    out.add(arp_preamble).add({asks ? arp_request : arp_reply});
    out.add(message.sender_mac).add(message.sender.raw());
    out.add(target_mac).add(message.target.raw());
    out.frame.size = shortest_ethernet_frame;
    return out.frame;
}

NeighbourFrame discovery_frame(const NeighbourMessage& message, const MacAddress& target_mac) {
    const bool asks = message.kind == Kind::solicitation;
    const IpAddress destination = asks ? solicited_node_group(message.target)
                                  : message.target.is_unspecified() ? all_nodes
                                                                    : message.target;
    const bool to_group = destination.is_multicast();

    Composer out({to_group ? transport::multicast_mac(destination) : target_mac, message.sender_mac,
                  EtherType::ipv6});
    out.add({0x60, 0, 0, 0, 0, discovery_size + option_unit, icmpv6, unrouted_hop_limit});
    out.add(message.sender.bytes).add(destination.bytes);
    if (asks) {
        out.add({solicitation_type, 0, 0, 0, 0, 0, 0, 0}).add(message.target.bytes);
    } else {
        const std::uint8_t flags = to_group ? override_flag : override_flag | solicited_flag;
        out.add({advertisement_type, 0, 0, 0, flags, 0, 0, 0}).add(message.sender.bytes);
    }
    out.add({asks ? source_mac_option : target_mac_option, 1}).add(message.sender_mac);

    const std::uint16_t checksum = icmpv6_checksum(out.frame.bytes().subspan(EthernetHeader::size));
    const auto field =
        std::span(out.frame.storage).subspan(EthernetHeader::size + ipv6_header_size + 2);
    field[0] = static_cast<std::uint8_t>(checksum >> 8);
    field[1] = static_cast<std::uint8_t>(checksum);
    return out.frame;
}

}  // namespace

std::optional<NeighbourMessage> NeighbourMessage::parse(Bytes frame) {
    const auto header = EthernetHeader::parse(frame);
    if (!header) return {};
    const Bytes content = frame.subspan(EthernetHeader::size);
    if (header->type == EtherType::arp) return parse_arp(content);
    if (header->type == EtherType::ipv6) return parse_discovery(content, header->source);
    return {};
}

NeighbourFrame NeighbourMessage::frame(const MacAddress& target_mac) const {
    return sender.is_v4() ? arp_frame(*this, target_mac) : discovery_frame(*this, target_mac);
}

bool is_neighbour_discovery(Bytes datagram) {
    if (datagram.size() <= ipv6_header_size || datagram[6] != icmpv6) return false;
    const std::uint8_t type = datagram[ipv6_header_size];
    return type == solicitation_type || type == advertisement_type;
}

}  // namespace softhca::dpdk
