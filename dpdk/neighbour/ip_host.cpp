#include "dpdk/neighbour/ip_host.hpp"

#include <algorithm>
#include <cstring>

#include "dpdk/neighbour/datagram.hpp"
#include "transport/wire/layout.hpp"
#include "transport/wire/network_header.hpp"

namespace softhca::dpdk {
namespace {

constexpr std::uint8_t icmp_echo_request = 8;
constexpr std::uint8_t icmp_echo_reply = 0;
constexpr std::uint8_t icmpv6_echo_request = 128;
constexpr std::uint8_t icmpv6_echo_reply = 129;
constexpr std::uint8_t icmp_unreachable = 3;
constexpr std::uint8_t code_fragmentation_needed = 4;
constexpr std::uint8_t icmpv6_packet_too_big = 2;

}  // namespace

IpHost::Content IpHost::classify(Bytes frame, Checksum checksum) const {
    const auto header = transport::EthernetHeader::parse(frame);
    if (!header) return Content::foreign;
    const bool to_us = std::memcmp(frame.data(), mac_.data(), mac_.size()) == 0;
    if (!to_us && !transport::is_group(header->destination)) return Content::foreign;
    if (header->type == transport::EtherType::arp) return Content::control;

    const Bytes datagram = frame.subspan(transport::EthernetHeader::size);
    if (!is_datagram_of(header->type, datagram)) return Content::foreign;
    const bool needs_check = ip_version(datagram) == 4 && checksum == Checksum::unchecked;
    if (needs_check && !has_valid_ipv4_header(datagram)) return Content::foreign;
    if (is_control_message(datagram)) return Content::control;
    for (const IpAddress& address : addresses_) {
        if (is_addressed_to(datagram, address)) return Content::datagram;
    }
    // A switch may reflect the host's own multicast. The source MAC cannot identify it, because
    // both ends of a tap have the same one.
    const bool is_to_group = destination_of(datagram).is_multicast();
    return is_to_group && !owns(source_of(datagram)) ? Content::group_datagram : Content::foreign;
}

std::vector<ControlFrame> IpHost::on_link_up() {
    for (auto& [address, neighbour] : neighbours_) {
        neighbour.confirmed = Time::min();
        neighbour.probe.reset();
    }
    ++generation_;
    std::vector<ControlFrame> announcements;
    announcements.reserve(addresses_.size());
    for (const IpAddress& address : addresses_) {
        announcements.push_back(NeighbourMessage::announcement(mac_, address).frame());
    }
    return announcements;
}

// The reply goes to the request's source MAC, so it needs no entry in the neighbour cache.
std::optional<ControlFrame> IpHost::echo(const ControlMessage& message, Time now) {
    using enum ControlMessage::Protocol;
    if (!message.is(icmp, icmp_echo_request) && !message.is(icmpv6, icmpv6_echo_request)) return {};
    const bool has_invalid_source = message.source.is_multicast() ||
                                    message.source.is_unspecified() ||
                                    transport::is_group(message.source_mac);
    if (!owns(message.destination) || has_invalid_source || !echo_limiter_.allow(now)) return {};

    std::vector<std::uint8_t> body(message.body.begin(), message.body.end());
    body[0] = message.protocol == icmp ? icmp_echo_reply : icmpv6_echo_reply;
    const ControlMessage reply{.source_mac = mac_,
                               .source = message.destination,
                               .destination = message.source,
                               .protocol = message.protocol,
                               .body = body};
    return reply.frame(message.source_mac);
}

std::optional<IpHost::PathMtu> IpHost::path_mtu_in(const ControlMessage& message) const {
    using enum ControlMessage::Protocol;
    using namespace transport::layout;
    const Bytes body = message.body;
    const bool is_v4 = message.is(icmp, icmp_unreachable) && body[1] == code_fragmentation_needed;
    if (!is_v4 && !message.is(icmpv6, icmpv6_packet_too_big)) return {};
    const std::size_t mtu = is_v4 ? load<std::uint16_t>(&body[6]) : load<std::uint32_t>(&body[4]);

    // The start of the lost datagram follows. A kernel that shares the address may have sent it.
    const Bytes lost = body.subspan(8);
    const std::size_t header_size = is_v4 ? ipv4::size : ipv6::size;
    if (mtu == 0 || lost.size() < header_size + udp::size || ip_version(lost) != (is_v4 ? 4U : 6U))
        return {};
    const bool is_roce = lost[is_v4 ? 9 : 6] == udp::protocol &&
                         load<std::uint16_t>(&lost[header_size + 2]) == transport::roce_port;
    if (!is_roce || !owns(source_of(lost))) return {};
    return PathMtu{destination_of(lost), mtu};
}

std::optional<ControlFrame> IpHost::receive(Bytes frame, Time now) {
    const auto message = NeighbourMessage::parse(frame);
    if (!message || transport::is_group(message->sender_mac)) return {};
    const bool is_duplicate_check = message->sender.is_unspecified();
    // Ignore the messages of a kernel that shares the interface and the addresses.
    if (owns(message->sender) || (is_duplicate_check && message->sender_mac == mac_)) return {};

    const bool is_for_us =
        message->kind == NeighbourMessage::Kind::solicitation && owns(message->target);
    const auto known = neighbours_.find(message->sender);
    const bool is_known = known != neighbours_.end();
    if (is_for_us && !(is_known && known->second.is_in_use(now)) &&
        !advertisement_limiter_.allow(now))
        return {};

    if (!is_duplicate_check && (is_for_us || is_known)) {
        Neighbour& neighbour = find_or_add(message->sender, now);
        if (is_known && neighbour.mac != message->sender_mac) ++generation_;
        neighbour.mac = message->sender_mac;
        neighbour.probe.reset();
        neighbour.confirmed = now;
    }
    if (!is_for_us) return {};
    return NeighbourMessage{NeighbourMessage::Kind::advertisement, mac_, message->target,
                            message->sender}
        .frame(message->sender_mac);
}

IpHost::Resolution IpHost::resolve(const IpAddress& source, const IpAddress& destination,
                                   Time now) {
    if (destination.is_multicast()) return {transport::multicast_mac(destination)};
    if (owns(destination)) return {mac_};

    Neighbour& neighbour = find_or_add(destination, now);
    neighbour.used = now;
    if (neighbour.mac && now < neighbour.confirmed + lifetime) return {neighbour.mac};

    Probe& probe = neighbour.probe ? *neighbour.probe : neighbour.probe.emplace(Probe{now, now});
    if (now - probe.began >= resolution_timeout) neighbour.mac.reset();
    if (now < probe.next) return {neighbour.mac};
    probe.next = now + probe.interval;
    probe.interval = std::min(2 * probe.interval, longest_interval);
    return {
        neighbour.mac,
        NeighbourMessage{NeighbourMessage::Kind::solicitation, mac_, source, destination}.frame()};
}

bool IpHost::owns(const IpAddress& address) const {
    return std::ranges::find(addresses_, address) != addresses_.end();
}

IpHost::Neighbour& IpHost::find_or_add(const IpAddress& address, Time now) {
    if (neighbours_.size() == capacity && !neighbours_.contains(address)) {
        // Evict unused entries first, so that a flood of solicitations, or of frames to absent
        // hosts, cannot displace a neighbour that is in use.
        const auto priority = [now](const auto& entry) {
            return std::pair(entry.second.is_in_use(now), entry.second.used);
        };
        neighbours_.erase(std::ranges::min_element(neighbours_, {}, priority));
    }
    return neighbours_[address];
}

}  // namespace softhca::dpdk
