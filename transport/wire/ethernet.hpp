#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>

#include "transport/wire/bytes.hpp"
#include "transport/wire/ip_address.hpp"

namespace softhca::transport {

using MacAddress = std::array<std::uint8_t, 6>;

inline constexpr MacAddress broadcast_mac{0xff, 0xff, 0xff, 0xff, 0xff, 0xff};

/// A broadcast or multicast address.
inline bool is_group(const MacAddress& mac) {
    return (mac[0] & 1) != 0;
}

/// The Ethernet group that carries an IP multicast group (RFC 1112 and RFC 2464).
MacAddress multicast_mac(const IpAddress& group);

enum class EtherType : std::uint16_t { ipv4 = 0x0800, arp = 0x0806, ipv6 = 0x86dd };

inline EtherType ether_type_of(const IpAddress& address) {
    return address.is_v4() ? EtherType::ipv4 : EtherType::ipv6;
}

/// An untagged Ethernet II header.
struct EthernetHeader {
    static constexpr std::size_t size = 14;

    MacAddress destination{};
    MacAddress source{};
    EtherType type = EtherType::ipv4;

    /// Empty if `frame` is too short to hold one.
    static std::optional<EthernetHeader> parse(Bytes frame);
    /// `out` has room for `size` bytes.
    void write(std::uint8_t* out) const;
    std::array<std::uint8_t, size> bytes() const;

    bool operator==(const EthernetHeader&) const = default;
};

// Inline, so that a receiver reads only the fields that it looks at.
inline std::optional<EthernetHeader> EthernetHeader::parse(Bytes frame) {
    if (frame.size() < size) return std::nullopt;
    EthernetHeader header;
    std::memcpy(header.destination.data(), &frame[0], header.destination.size());
    std::memcpy(header.source.data(), &frame[6], header.source.size());
    header.type = static_cast<EtherType>(frame[12] << 8 | frame[13]);
    return header;
}

}  // namespace softhca::transport
