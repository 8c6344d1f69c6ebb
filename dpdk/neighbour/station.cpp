#include "dpdk/neighbour/station.hpp"

#include <algorithm>
#include <cstring>

#include "dpdk/neighbour/datagram.hpp"

namespace softhca::dpdk {
namespace {

bool is_group(const MacAddress& mac) {
    return (mac[0] & 1) != 0;
}

}  // namespace

Station::Content Station::classify(Bytes frame) const {
    using transport::EtherType;
    const auto header = transport::EthernetHeader::parse(frame);
    if (!header) return Content::foreign;
    const bool to_us = std::memcmp(frame.data(), mac_.data(), mac_.size()) == 0;
    if (!to_us && !is_group(header->destination)) return Content::foreign;
    if (header->type == EtherType::arp) return Content::neighbour_message;

    const Bytes datagram = frame.subspan(transport::EthernetHeader::size);
    if (!has_ip_header(datagram)) return Content::foreign;
    const bool is_v6 = ip_version(datagram) == 6;
    if (header->type != (is_v6 ? EtherType::ipv6 : EtherType::ipv4)) return Content::foreign;
    if (is_v6 && is_neighbour_discovery(datagram)) return Content::neighbour_message;
    for (const IpAddress& address : addresses_) {
        if (is_addressed_to(datagram, address)) return Content::datagram;
    }
    return Content::foreign;
}

std::optional<NeighbourFrame> Station::hear(Bytes frame, Time now) {
    const auto message = NeighbourMessage::parse(frame);
    if (!message || is_group(message->sender_mac)) return {};
    const bool is_probe = message->sender.is_unspecified();
    // A kernel that shares the interface speaks with our addresses, and we overhear it.
    if (owns(message->sender) || (is_probe && message->sender_mac == mac_)) return {};

    const bool seeks_us =
        message->kind == NeighbourMessage::Kind::solicitation && owns(message->target);
    if (!is_probe && (seeks_us || neighbours_.contains(message->sender))) {
        Neighbour& neighbour = find_or_add(message->sender);
        neighbour.mac = message->sender_mac;
        neighbour.search.reset();
        neighbour.heard = now;
    }
    if (!seeks_us) return {};
    return NeighbourMessage{NeighbourMessage::Kind::advertisement, mac_, message->target,
                            message->sender}
        .frame(message->sender_mac);
}

Station::Resolution Station::resolve(const IpAddress& source, const IpAddress& destination,
                                     Time now) {
    if (destination.is_multicast()) return {transport::multicast_mac(destination)};
    if (owns(destination)) return {mac_};

    Neighbour& neighbour = find_or_add(destination);
    neighbour.used = now;
    if (neighbour.mac && now - neighbour.heard < lifetime) return {neighbour.mac};

    Search& search =
        neighbour.search ? *neighbour.search : neighbour.search.emplace(Search{now, now});
    if (now - search.began >= patience) neighbour.mac.reset();
    if (now < search.next) return {neighbour.mac};
    search.next = now + search.pause;
    search.pause = std::min(2 * search.pause, longest_pause);
    return {
        neighbour.mac,
        NeighbourMessage{NeighbourMessage::Kind::solicitation, mac_, source, destination}.frame()};
}

bool Station::owns(const IpAddress& address) const {
    return std::ranges::find(addresses_, address) != addresses_.end();
}

Station::Neighbour& Station::find_or_add(const IpAddress& address) {
    if (neighbours_.size() == capacity && !neighbours_.contains(address)) {
        // Those that we never sent to go first, so a flood of solicitations evicts only itself.
        neighbours_.erase(std::ranges::min_element(
            neighbours_, {}, [](const auto& entry) { return entry.second.used; }));
    }
    return neighbours_[address];
}

}  // namespace softhca::dpdk
