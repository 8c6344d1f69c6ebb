#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "transport/wire/ip_address.hpp"

namespace softhca::transport {

inline constexpr std::uint16_t roce_port = 4791;

inline constexpr std::uint16_t first_multicast_lid = 0xc000;
inline constexpr std::uint16_t permissive_lid = 0xffff;
inline constexpr std::uint8_t management_lane = 15;

/// What precedes a frame's transport headers.
enum class Routing : std::uint8_t {
    ip,      ///< RoCEv2: IP and UDP
    local,   ///< InfiniBand: an LRH
    global,  ///< InfiniBand: an LRH and a GRH
};

/// InfiniBand's local route header.
struct LocalRoute {
    std::uint16_t source = 0;
    std::uint16_t destination = 0;
    std::uint8_t service_level = 0;
    std::uint8_t virtual_lane = 0;  ///< 0, or the management lane

    bool operator==(const LocalRoute&) const = default;
};

/// An LRH starts with its virtual lane, where IP has its version.
constexpr bool starts_lrh(std::uint8_t first_byte) {
    return first_byte >> 4 == 0 || first_byte >> 4 == management_lane;
}

/// Linux's default hop limit for an IP route.
inline constexpr std::uint8_t default_hop_limit = 64;
/// The UDP source port that Soft-RoCE uses for QP 1. The first port of the range, 49152, is avoided
/// because tcpdump decodes it as another protocol.
inline constexpr std::uint16_t default_source_port = 55410;

/// What the network headers of a frame say. Both addresses are of one family, or a GRH's GIDs.
struct NetworkHeader {
    IpAddress source;
    IpAddress destination;
    std::uint8_t traffic_class = 0;
    std::uint8_t hop_limit = default_hop_limit;
    std::uint16_t source_port = default_source_port;
    std::uint16_t identification = 0;  ///< IPv4 only
    std::uint32_t flow_label = 0;      ///< IPv6 and GRH only

    Routing routing = Routing::ip;
    LocalRoute local;

    bool is_infiniband() const { return routing != Routing::ip; }

    /// Parses the bytes that precede the BTH.
    static NetworkHeader from(Bytes raw);

    bool operator==(const NetworkHeader&) const = default;
};

/// A network header laid out once, so that each frame of a connection only adds its length.
class Route {
public:
    Route() = default;
    explicit Route(const NetworkHeader& header);

    std::size_t header_size() const { return header_size_; }
    /// Whether a frame with these network headers comes from this route's far end to its near.
    bool is_reverse_of(Bytes network_header) const;
    /// Writes the headers for a frame that has `length` more bytes. Returns where those go.
    std::uint8_t* write(std::uint8_t* out, std::size_t length) const;

private:
    [[gnu::noinline]] std::uint8_t* write_without_ipv4(std::uint8_t* out, std::size_t length) const;
    void lay_out_infiniband(const NetworkHeader& header);

    std::array<std::uint8_t, 48> bytes_{};  ///< with zero for lengths and checksums
    std::uint32_t ipv4_sum_ = 0;            ///< that IPv4 header's ones' complement sum
    std::uint8_t header_size_ = 28;
    bool is_v4_ = true;
    bool is_infiniband_ = false;
};

}  // namespace softhca::transport
