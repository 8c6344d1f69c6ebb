#include "dpdk/neighbour/neighbour_message.hpp"

#include <algorithm>
#include <array>

namespace softhca::dpdk {
namespace {

using transport::EthernetHeader;
using transport::EtherType;
using Kind = NeighbourMessage::Kind;

/// Ethernet, IPv4, their addresses' sizes, and the high byte of the operation.
constexpr std::array<std::uint8_t, 7> arp_preamble{0, 1, 8, 0, 6, 4, 0};
constexpr std::size_t arp_size = 28;
constexpr std::uint8_t arp_request = 1;
constexpr std::uint8_t arp_reply = 2;

constexpr auto icmpv6 = ControlMessage::Protocol::icmpv6;
constexpr std::uint8_t unrouted_hop_limit = 255;
constexpr std::size_t discovery_size = 24;  ///< without options
constexpr std::uint8_t solicitation_type = 135;
constexpr std::uint8_t advertisement_type = 136;
constexpr std::uint8_t solicited_flag = 0x40;
constexpr std::uint8_t override_flag = 0x20;
constexpr std::size_t option_unit = 8;
constexpr std::uint8_t source_mac_option = 1;
constexpr std::uint8_t target_mac_option = 2;

MacAddress mac_at(Bytes bytes, std::size_t offset) {
    MacAddress mac{};
    std::ranges::copy(bytes.subspan(offset, mac.size()), mac.begin());
    return mac;
}

std::optional<NeighbourMessage> parse_arp(Bytes arp) {
    if (arp.size() < arp_size || !std::ranges::equal(arp.first(7), arp_preamble)) return {};
    if (arp[7] != arp_request && arp[7] != arp_reply) return {};
    return NeighbourMessage{arp[7] == arp_request ? Kind::solicitation : Kind::advertisement,
                            mac_at(arp, 8), IpAddress::from(arp.subspan(14, 4)),
                            IpAddress::from(arp.subspan(24, 4))};
}

std::optional<NeighbourMessage> parse_discovery(const ControlMessage& message) {
    if (!is_discovery(message)) return {};
    const bool is_solicitation = message.is(icmpv6, solicitation_type);
    const Bytes body = message.body;
    if (message.hop_limit != unrouted_hop_limit || body[1] != 0) return {};
    if (body.size() < discovery_size || body.size() % option_unit != 0) return {};

    MacAddress sender_mac = message.source_mac;
    for (Bytes options = body.subspan(discovery_size); !options.empty();) {
        const std::size_t length = options[1] * option_unit;
        if (length == 0 || length > options.size()) return {};
        if (options[0] == (is_solicitation ? source_mac_option : target_mac_option)) {
            sender_mac = mac_at(options, 2);
        }
        options = options.subspan(length);
    }

    const auto subject = IpAddress::from(body.subspan(8, 16));
    if (subject.is_v4()) return {};
    if (is_solicitation)
        return NeighbourMessage{Kind::solicitation, sender_mac, message.source, subject};
    return NeighbourMessage{Kind::advertisement, sender_mac, subject, message.destination};
}

ControlFrame arp_frame(const NeighbourMessage& message, const MacAddress& target_mac) {
    const bool is_solicitation = message.kind == Kind::solicitation;
    const EthernetHeader header{is_solicitation ? transport::broadcast_mac : target_mac,
                                message.sender_mac, EtherType::arp};
    return concatenate({header.bytes(), arp_preamble,
                        std::array{is_solicitation ? arp_request : arp_reply}, message.sender_mac,
                        message.sender.raw(), target_mac, message.target.raw()});
}

ControlFrame discovery_frame(const NeighbourMessage& message, const MacAddress& target_mac) {
    const bool is_solicitation = message.kind == Kind::solicitation;
    const IpAddress destination = is_solicitation ? solicited_node_group(message.target)
                                  : message.target.is_unspecified() ? all_nodes
                                                                    : message.target;
    std::array<std::uint8_t, 8> head{is_solicitation ? solicitation_type : advertisement_type};
    if (!is_solicitation)
        head[4] = destination.is_multicast() ? override_flag : override_flag | solicited_flag;
    const std::array<std::uint8_t, 2> option{
        is_solicitation ? source_mac_option : target_mac_option, 1};
    const auto body = concatenate({head, (is_solicitation ? message.target : message.sender).bytes,
                                   option, message.sender_mac});
    const ControlMessage whole{
        message.sender_mac, message.sender, destination, icmpv6, unrouted_hop_limit, body};
    return whole.frame(target_mac);
}

}  // namespace

std::optional<NeighbourMessage> NeighbourMessage::parse(Bytes frame) {
    const auto header = EthernetHeader::parse(frame);
    if (!header) return {};
    if (header->type == EtherType::arp) return parse_arp(frame.subspan(EthernetHeader::size));
    const auto message = ControlMessage::parse(frame);
    return message ? parse_discovery(*message) : std::nullopt;
}

NeighbourMessage NeighbourMessage::announcement(const MacAddress& mac, const IpAddress& address) {
    if (address.is_v4()) return {Kind::solicitation, mac, address, address};
    return {Kind::advertisement, mac, address, {}};
}

ControlFrame NeighbourMessage::frame(const MacAddress& target_mac) const {
    return sender.is_v4() ? arp_frame(*this, target_mac) : discovery_frame(*this, target_mac);
}

bool is_discovery(const ControlMessage& message) {
    return message.is(icmpv6, solicitation_type) || message.is(icmpv6, advertisement_type);
}

IpAddress solicited_node_group(const IpAddress& address) {
    const Bytes low = address.raw().last(3);
    return {{0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0xff, low[0], low[1], low[2]}};
}

}  // namespace softhca::dpdk
