#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "transport/wire/ethernet.hpp"

// The wire formats of ARP (RFC 826) and of IPv6 neighbour discovery (RFC 4861).
namespace softhca::dpdk {

using transport::Bytes;
using transport::IpAddress;
using transport::MacAddress;

/// An Ethernet frame that holds one message.
struct NeighbourFrame {
    std::array<std::uint8_t, 86> storage{};
    std::size_t size = 0;

    Bytes bytes() const { return Bytes(storage).first(size); }
};

/// What both protocols have to say. The addresses' family tells which one carries it.
struct NeighbourMessage {
    enum class Kind { solicitation, advertisement };

    Kind kind = Kind::solicitation;
    MacAddress sender_mac{};
    IpAddress sender;  ///< unspecified in a probe for duplicates
    IpAddress target;  ///< whom a solicitation seeks, or an advertisement answers

    /// Empty unless the Ethernet frame is a sound message.
    static std::optional<NeighbourMessage> parse(Bytes frame);
    /// Only an advertisement uses `target_mac`.
    NeighbourFrame frame(const MacAddress& target_mac = {}) const;

    bool operator==(const NeighbourMessage&) const = default;
};

/// Whether an IPv6 datagram claims to be a solicitation or an advertisement.
bool is_neighbour_discovery(Bytes datagram);

}  // namespace softhca::dpdk
