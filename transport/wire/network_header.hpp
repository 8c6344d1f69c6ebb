#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "transport/wire/ip_address.hpp"

namespace softhca::transport {

inline constexpr std::uint16_t roce_port = 4791;

/// What the IP and UDP headers of a RoCEv2 frame say. Both addresses are of one family.
struct NetworkHeader {
    IpAddress source;
    IpAddress destination;
    std::uint8_t traffic_class = 0;
    std::uint8_t hop_limit = 64;
    std::uint16_t source_port = 0xc000;
    std::uint16_t identification = 0;  ///< IPv4 only
    std::uint32_t flow_label = 0;      ///< IPv6 only

    /// From the 28 or 48 bytes of the IP and UDP headers.
    static NetworkHeader from(Bytes raw);

    bool operator==(const NetworkHeader&) const = default;
};

/// A network header laid out once, for all the frames of a connection.
class Route {
public:
    Route() = default;
    explicit Route(const NetworkHeader& header);

    std::size_t header_size() const { return is_v4_ ? 28 : 48; }
    /// Whether a frame with these IP and UDP headers comes from this route's far end to its near.
    bool is_reverse_of(Bytes network_header) const;

private:
    friend class FrameWriter;

    std::array<std::uint8_t, 48> bytes_{};  ///< with zero for lengths and checksums
    std::uint32_t ipv4_sum_ = 0;            ///< of the 16-bit words of that IPv4 header
    bool is_v4_ = true;
};

}  // namespace softhca::transport
