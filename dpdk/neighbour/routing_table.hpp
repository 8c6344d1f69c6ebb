#pragma once

#include <optional>
#include <string>

#include "transport/wire/ip_address.hpp"

namespace softhca::dpdk {

/// Which destinations are on the link, and who takes frames for the others.
class Subnet {
public:
    /// A `prefix_length` of 0 puts everything on the link. Throws if the gateway is of no use.
    Subnet(const transport::IpAddress& address, unsigned prefix_length,
           const std::optional<transport::IpAddress>& gateway);

    /// The neighbour to hand a frame to; empty if there is no way to `destination`.
    std::optional<transport::IpAddress> next_hop(const transport::IpAddress& destination) const;

    /// As --address spells it.
    std::string name() const;

private:
    bool is_on_link(const transport::IpAddress& destination) const;

    transport::IpAddress address_;
    unsigned prefix_length_;
    std::optional<transport::IpAddress> gateway_;
};

}  // namespace softhca::dpdk
