#pragma once

#include <optional>
#include <string>

#include "transport/wire/ip_address.hpp"

namespace softhca::dpdk {

/// A port's routes: one prefix that is on the link, and perhaps a default gateway.
class RoutingTable {
public:
    /// A `prefix_length` of 0 puts everything on the link. Throws if the gateway is unusable.
    RoutingTable(const transport::IpAddress& address, unsigned prefix_length,
                 const std::optional<transport::IpAddress>& gateway);

    /// The neighbour to hand a frame to; empty if there is no route to `destination`.
    std::optional<transport::IpAddress> next_hop(const transport::IpAddress& destination) const;

    /// The address and prefix length, as --address spells them.
    std::string prefix() const;

private:
    bool is_on_link(const transport::IpAddress& destination) const;

    transport::IpAddress address_;
    unsigned prefix_length_;
    std::optional<transport::IpAddress> gateway_;
};

}  // namespace softhca::dpdk
