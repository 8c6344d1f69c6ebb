#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "transport/wire/ip_address.hpp"

// The addresses in an IP header, which has_ip_header() must have found.
namespace softhca::dpdk {

inline unsigned ip_version(transport::Bytes datagram) {
    return datagram[0] >> 4;
}

inline bool has_ip_header(transport::Bytes datagram) {
    if (datagram.size() < 20) return false;
    return ip_version(datagram) == 4 || (ip_version(datagram) == 6 && datagram.size() >= 40);
}

inline transport::IpAddress source_of(transport::Bytes datagram) {
    return transport::IpAddress::from(ip_version(datagram) == 4 ? datagram.subspan(12, 4)
                                                                : datagram.subspan(8, 16));
}

inline transport::IpAddress destination_of(transport::Bytes datagram) {
    return transport::IpAddress::from(ip_version(datagram) == 4 ? datagram.subspan(16, 4)
                                                                : datagram.subspan(24, 16));
}

/// The same as comparing destination_of(), without building an address.
inline bool is_addressed_to(transport::Bytes datagram, const transport::IpAddress& address) {
    constexpr transport::IpAddress v4{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff}};
    const std::uint8_t* const bytes = address.bytes.data();
    if (ip_version(datagram) != 4) return std::memcmp(&datagram[24], bytes, 16) == 0;
    return std::memcmp(&datagram[16], &bytes[12], 4) == 0 &&
           std::memcmp(v4.bytes.data(), bytes, 12) == 0;
}

}  // namespace softhca::dpdk
