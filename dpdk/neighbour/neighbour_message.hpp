#pragma once

#include <optional>

#include "dpdk/neighbour/control_message.hpp"

// The wire formats of ARP (RFC 826) and of IPv6 neighbour discovery (RFC 4861).
namespace softhca::dpdk {

/// A message of either protocol. IPv4 addresses mean ARP, and IPv6 ones neighbour discovery.
struct NeighbourMessage {
    enum class Kind { solicitation, advertisement };

    Kind kind = Kind::solicitation;
    MacAddress sender_mac{};
    IpAddress sender;  ///< unspecified in a probe for duplicates
    IpAddress target;  ///< whom a solicitation seeks, or an advertisement answers

    /// Empty unless the Ethernet frame is a valid message.
    static std::optional<NeighbourMessage> parse(Bytes frame);
    /// A gratuitous ARP request, or an unsolicited advertisement.
    static NeighbourMessage announcement(const MacAddress& mac, const IpAddress& address);
    /// Only an advertisement uses `target_mac`.
    ControlFrame frame(const MacAddress& target_mac = {}) const;

    bool operator==(const NeighbourMessage&) const = default;
};

/// Whether it claims to be a solicitation or an advertisement.
bool is_discovery(const ControlMessage& message);

/// Where solicitations for an IPv6 address are sent.
IpAddress solicited_node_group(const IpAddress& address);

}  // namespace softhca::dpdk
