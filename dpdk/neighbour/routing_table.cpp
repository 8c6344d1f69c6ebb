#include "dpdk/neighbour/routing_table.hpp"

#include <algorithm>

#include "os/error.hpp"

namespace softhca::dpdk {

using transport::IpAddress;

RoutingTable::RoutingTable(const IpAddress& address, unsigned prefix_length,
                           const std::optional<IpAddress>& gateway)
    : address_(address),
      prefix_length_(std::min(prefix_length, address.is_v4() ? 32U : 128U)),
      gateway_(gateway) {
    if (!gateway) return;
    const auto refuse = [&](const auto&... why) {
        throw os::Error(EINVAL, "gateway=", *gateway, why...);
    };
    if (gateway->is_v4() != address.is_v4()) {
        refuse(" is not of the family of ", address, "; name the router's ",
               address.is_v4() ? "IPv4" : "IPv6", " address");
    }
    if (prefix_length == 0) {
        refuse(" needs a prefix length to tell what lies beyond it, as in --address ", address,
               address.is_v4() ? "/24" : "/64");
    }
    if (*gateway == address || gateway->is_multicast() || gateway->is_unspecified()) {
        refuse(" cannot be a router; name one on this link, or leave it out");
    }
    if (!is_on_link(*gateway)) {
        refuse(" is outside ", prefix(), "; name a router inside it, or shorten the prefix");
    }
}

std::optional<IpAddress> RoutingTable::next_hop(const IpAddress& destination) const {
    return is_on_link(destination) ? destination : gateway_;
}

std::string RoutingTable::prefix() const {
    return os::text(address_, '/', prefix_length_);
}

bool RoutingTable::is_on_link(const IpAddress& destination) const {
    const transport::Bytes ours = address_.raw();
    const transport::Bytes theirs = destination.raw();
    // The prefix says nothing about the other family.
    if (ours.size() != theirs.size()) return true;
    if (destination.is_multicast() || destination.is_link_local()) return true;
    if (destination.is_v4() && theirs[0] == 169 && theirs[1] == 254) return true;

    const unsigned bytes = prefix_length_ / 8;
    const unsigned bits = prefix_length_ % 8;
    return std::ranges::equal(ours.first(bytes), theirs.first(bytes)) &&
           (bits == 0 || (ours[bytes] ^ theirs[bytes]) >> (8 - bits) == 0);
}

}  // namespace softhca::dpdk
