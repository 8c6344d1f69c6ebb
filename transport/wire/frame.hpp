#pragma once

#include <cstddef>

#include "transport/wire/icrc.hpp"
#include "transport/wire/network_header.hpp"
#include "transport/wire/packet.hpp"

// A frame is an IP datagram: IP and UDP headers, transport headers, payload, padding and ICRC.
// On InfiniBand, an LRH and perhaps a GRH take the place of the first two.
// A link that needs an Ethernet header adds its own.
namespace softhca::transport {

/// IPv6, UDP, BTH, XRCETH, RETH, immediate and ICRC: the most that surrounds a payload.
inline constexpr std::size_t max_frame_overhead = 40 + 8 + 12 + 4 + 16 + 4 + 4;
inline constexpr std::size_t max_frame_size = max_mtu + max_frame_overhead;

/// A received frame. It points into the link's buffer.
struct Frame {
    Bytes network;  ///< all that precedes the BTH
    Packet packet;
    Bytes payload;  ///< without padding

    /// The whole frame, with the ICRC.
    Bytes bytes() const {
        const std::uint8_t* end = payload.data() + (payload.size() + 3) / 4 * 4 + icrc_size;
        return {network.data(), end};
    }
    bool is_infiniband() const { return starts_lrh(network[0]); }
    NetworkHeader network_header() const { return NetworkHeader::from(network); }
    /// The same as comparing its source, without building an address.
    bool is_from(const IpAddress& address) const;
};

enum class ParseResult { valid, not_roce, malformed, bad_icrc };

/// Fills `frame` if `bytes` is valid. Bytes past the IP length (Ethernet's padding) are ignored.
ParseResult parse_frame(Bytes bytes, Frame& frame);

std::size_t frame_size(const Route& route, const Packet& packet, std::size_t payload_size);

/// Builds a frame in place, in one pass that never reads the destination.
class FrameWriter {
public:
    /// `out` has room for frame_size() bytes.
    FrameWriter(std::uint8_t* out, const Route& route, const Packet& packet,
                std::size_t payload_size);

    void set_stores(Stores stores) { stores_ = stores; }
    /// The pieces must add up to the payload size.
    void append(Bytes piece) {
        icrc_.add(piece, at_, stores_);
        at_ += piece.size();
    }
    /// Adds the padding and the ICRC.
    void finish();

private:
    std::uint8_t* at_;
    std::size_t padding_;
    Stores stores_ = Stores::cached;
    Icrc icrc_;
};

}  // namespace softhca::transport
