#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "transport/wire/ethernet.hpp"
#include "transport/wire/layout.hpp"
#include "transport/wire/network_header.hpp"

// Reads the fields of an IP header. The caller must first have checked has_ip_header().
namespace softhca::dpdk {

inline unsigned ip_version(transport::Bytes datagram) {
    return datagram[0] >> 4;
}

inline bool has_ip_header(transport::Bytes datagram) {
    if (datagram.size() < 20) return false;
    return ip_version(datagram) == 4 || (ip_version(datagram) == 6 && datagram.size() >= 40);
}

inline bool is_datagram_of(transport::EtherType type, transport::Bytes datagram) {
    using enum transport::EtherType;
    return has_ip_header(datagram) && type == (ip_version(datagram) == 4 ? ipv4 : ipv6);
}

inline std::uint8_t traffic_class_of(transport::Bytes datagram) {
    if (ip_version(datagram) == 4) return datagram[1];
    return static_cast<std::uint8_t>(datagram[0] << 4 | datagram[1] >> 4);
}

/// The two steps of the Internet checksum (RFC 1071). It is zero over bytes that include a correct
/// checksum.
inline std::uint64_t word_sum(transport::Bytes bytes) {
    std::uint64_t sum = bytes.size() % 2 == 0 ? 0 : bytes.back() << 8;
    for (std::size_t i = 0; i + 1 < bytes.size(); i += 2) sum += bytes[i] << 8 | bytes[i + 1];
    return sum;
}

inline std::uint16_t checksum_from(std::uint64_t sum) {
    while (sum > 0xffff) sum = (sum >> 16) + (sum & 0xffff);
    return static_cast<std::uint16_t>(~sum);
}

inline std::size_t ipv4_header_size(transport::Bytes datagram) {
    return 4 * (datagram[0] & 0xf);
}

inline bool has_valid_ipv4_header(transport::Bytes datagram) {
    const std::size_t size = ipv4_header_size(datagram);
    if (size < 20 || size > datagram.size()) return false;
    // Whether the sum is all ones depends on neither the words' width nor their byte order.
    std::uint64_t sum = 0;
    for (std::size_t i = 0; i < size; i += 4) {
        std::uint32_t word = 0;
        std::memcpy(&word, &datagram[i], sizeof word);
        sum += word;
    }
    return checksum_from(sum) == 0;
}

inline transport::IpAddress source_of(transport::Bytes datagram) {
    return transport::IpAddress::from(ip_version(datagram) == 4 ? datagram.subspan(12, 4)
                                                                : datagram.subspan(8, 16));
}

inline transport::IpAddress destination_of(transport::Bytes datagram) {
    return transport::IpAddress::from(ip_version(datagram) == 4 ? datagram.subspan(16, 4)
                                                                : datagram.subspan(24, 16));
}

/// The size that the headers give a datagram for RoCE's port, which may have been cut off. It is 0
/// for any other datagram.
inline std::size_t stated_roce_size(transport::Bytes datagram) {
    using namespace transport::layout;
    const bool is_v4 = ip_version(datagram) == 4;
    const std::size_t start = is_v4 ? ipv4_header_size(datagram) : ipv6::size;
    if (datagram[is_v4 ? 9 : 6] != udp::protocol || datagram.size() < start + udp::size) return 0;
    const auto field = [&](std::size_t at) { return load<std::uint16_t>(&datagram[start + at]); };
    const bool is_roce = field(udp::destination_port_offset) == transport::roce_port;
    return is_roce ? start + field(udp::length_offset) : 0;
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
