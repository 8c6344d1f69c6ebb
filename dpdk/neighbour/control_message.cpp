#include "dpdk/neighbour/control_message.hpp"

#include <algorithm>
#include <array>

#include "dpdk/neighbour/datagram.hpp"
#include "transport/wire/layout.hpp"

namespace softhca::dpdk {
namespace {

namespace layout = transport::layout;
using Protocol = ControlMessage::Protocol;

constexpr std::size_t shortest_body = 8;
constexpr std::uint8_t hop_by_hop = 0;
constexpr std::array<std::uint8_t, 4> ipv4_router_alert{0x94, 4, 0, 0};
/// A whole hop-by-hop header, which ICMPv6 follows.
constexpr std::array<std::uint8_t, 8> ipv6_router_alert{58, 0, 5, 2, 0, 0, 1, 0};

void put_number(std::uint8_t* at, std::size_t number) {
    layout::store(at, static_cast<std::uint16_t>(number));
}

/// Zero if the body holds the right checksum. Only ICMPv6's covers the addresses.
std::uint16_t checksum_of(const ControlMessage& message, Bytes body) {
    std::uint64_t sum = word_sum(body);
    if (message.protocol == Protocol::icmpv6) {
        sum += word_sum(message.source.bytes) + word_sum(message.destination.bytes) + body.size() +
               static_cast<unsigned>(message.protocol);
    }
    return checksum_from(sum);
}

bool parse_ipv4(Bytes datagram, ControlMessage& message) {
    using namespace layout;
    const std::size_t start = ipv4_header_size(datagram);
    const std::size_t end = load<std::uint16_t>(&datagram[2]);
    if (start < ipv4::size || start > end || end > datagram.size()) return false;
    const auto fragment = load<std::uint16_t>(&datagram[6]);
    message.hop_limit = datagram[8];
    message.protocol = static_cast<Protocol>(datagram[9]);
    message.body = datagram.subspan(start, end - start);
    return (fragment & (ipv4::more_fragments | ipv4::fragment_offset)) == 0;
}

bool parse_ipv6(Bytes datagram, ControlMessage& message) {
    using namespace layout;
    const std::size_t size = load<std::uint16_t>(&datagram[4]);
    if (size < shortest_body || ipv6::size + size > datagram.size()) return false;
    message.hop_limit = datagram[7];
    message.protocol = Protocol::icmpv6;
    message.body = datagram.subspan(ipv6::size, size);
    if (datagram[6] == hop_by_hop) {
        const std::size_t options_size = 8 * (message.body[1] + 1);
        if (Protocol{message.body[0]} != Protocol::icmpv6 || options_size > size) return false;
        message.body = message.body.subspan(options_size);
    }
    return !message.source.is_v4() && !message.destination.is_v4();
}

ControlFrame ipv4_header_for(const ControlMessage& message) {
    const Bytes options = message.router_alert ? ipv4_router_alert : Bytes();
    ControlFrame header = concatenate(
        {std::array<std::uint8_t, 12>{}, message.source.raw(), message.destination.raw(), options});
    header[0] = static_cast<std::uint8_t>(0x40 | header.size() / 4);
    put_number(&header[2], header.size() + message.body.size());
    put_number(&header[6], layout::ipv4::dont_fragment);
    header[8] = message.hop_limit;
    header[9] = static_cast<std::uint8_t>(message.protocol);
    put_number(&header[10], checksum_from(word_sum(header)));
    return header;
}

ControlFrame ipv6_header_for(const ControlMessage& message) {
    const Bytes options = message.router_alert ? ipv6_router_alert : Bytes();
    ControlFrame header = concatenate({std::array<std::uint8_t, 8>{0x60}, message.source.bytes,
                                       message.destination.bytes, options});
    put_number(&header[4], options.size() + message.body.size());
    header[6] = options.empty() ? static_cast<std::uint8_t>(message.protocol) : hop_by_hop;
    header[7] = message.hop_limit;
    return header;
}

}  // namespace

std::vector<std::uint8_t> concatenate(std::initializer_list<Bytes> parts) {
    std::size_t size = 0;
    for (const Bytes part : parts) size += part.size();
    std::vector<std::uint8_t> whole(size);
    auto at = whole.begin();
    for (const Bytes part : parts) at = std::ranges::copy(part, at).out;
    return whole;
}

std::optional<ControlMessage> ControlMessage::parse(Bytes frame) {
    const auto header = transport::EthernetHeader::parse(frame);
    if (!header) return {};
    const Bytes datagram = frame.subspan(transport::EthernetHeader::size);
    if (!is_datagram_of(header->type, datagram) || !is_control_message(datagram)) return {};

    ControlMessage message{header->source, source_of(datagram), destination_of(datagram)};
    const auto take = ip_version(datagram) == 4 ? parse_ipv4 : parse_ipv6;
    if (!take(datagram, message) || message.body.size() < shortest_body) return {};
    if (checksum_of(message, message.body) != 0) return {};
    return message;
}

ControlFrame ControlMessage::frame(const MacAddress& destination_mac) const {
    const auto link = transport::EthernetHeader{
        destination.is_multicast() ? transport::multicast_mac(destination) : destination_mac,
        source_mac, transport::ether_type_of(destination)};
    ControlFrame whole =
        concatenate({link.bytes(),
                     destination.is_v4() ? ipv4_header_for(*this) : ipv6_header_for(*this), body});
    const auto copy = std::span(whole).last(body.size());
    put_number(&copy[2], 0);
    put_number(&copy[2], checksum_of(*this, copy));
    return whole;
}

bool is_control_message(Bytes datagram) {
    if (ip_version(datagram) == 6) {
        return Protocol{datagram[6]} == Protocol::icmpv6 || datagram[6] == hop_by_hop;
    }
    return Protocol{datagram[9]} == Protocol::icmp || Protocol{datagram[9]} == Protocol::igmp;
}

}  // namespace softhca::dpdk
