#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <vector>

#include "transport/wire/ethernet.hpp"

namespace softhca::dpdk {

using transport::Bytes;
using transport::IpAddress;
using transport::MacAddress;

/// An untagged Ethernet frame that the port sends on its own behalf.
using ControlFrame = std::vector<std::uint8_t>;

inline constexpr IpAddress all_nodes{{0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};

std::vector<std::uint8_t> concatenate(std::initializer_list<Bytes> parts);

/// An ICMP, ICMPv6 or IGMP message. The body of each starts with a type, a code and a checksum.
struct ControlMessage {
    enum class Protocol : std::uint8_t { icmp = 1, igmp = 2, icmpv6 = 58 };

    MacAddress source_mac{};
    IpAddress source;
    IpAddress destination;
    Protocol protocol = Protocol::icmp;
    std::uint8_t hop_limit = 64;
    Bytes body;  ///< of 8 bytes or more
    /// Adds the Router Alert option to a message that is sent. parse() does not set it.
    bool router_alert = false;

    /// Empty unless the Ethernet frame holds a whole message, and its checksum is right.
    static std::optional<ControlMessage> parse(Bytes frame);
    /// Fills in the checksums. A message to a group needs no `destination_mac`.
    ControlFrame frame(const MacAddress& destination_mac = {}) const;

    bool is(Protocol of, std::uint8_t type) const { return protocol == of && body[0] == type; }
};

/// Whether a datagram with an IP header claims to hold a control message.
bool is_control_message(Bytes datagram);

}  // namespace softhca::dpdk
