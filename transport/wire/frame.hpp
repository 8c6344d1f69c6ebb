#pragma once

#include <cstddef>
#include <optional>

#include "transport/wire/icrc.hpp"
#include "transport/wire/layout.hpp"
#include "transport/wire/network_header.hpp"
#include "transport/wire/packet.hpp"
#include "transport/wire/stores.hpp"

// A frame is an IP datagram: IP and UDP headers, transport headers, payload, padding and ICRC.
// On InfiniBand, an LRH and perhaps a GRH take the place of the first two.
// A link that needs an Ethernet header adds its own.
namespace softhca::transport {

/// IPv6, UDP, BTH, XRCETH, RETH, immediate and ICRC: the most that surrounds a payload.
inline constexpr std::size_t max_frame_overhead = 40 + 8 + 12 + 4 + 16 + 4 + 4;
inline constexpr std::size_t max_frame_size = max_mtu + max_frame_overhead;

/// Whether frames must have their ICRC. It guards against damage on a wire, so it is optional in
/// shared memory. There a field of zero stands for no ICRC, as it does for UDP's checksum.
/// A link that has already found the ICRC right says `checked`.
enum class IcrcRule : std::uint8_t { required, optional, checked };

/// Functions on the data path first try the common case, by a branch that skips what that case does
/// not need. Tests turn these branches off, to show that they change no result.
enum class ShortPath : std::uint8_t { on, off };

/// A received frame. It points into the link's buffer.
struct Frame {
    Bytes network;  ///< all that precedes the BTH
    Packet packet;
    Bytes payload;         ///< without padding
    std::size_t size = 0;  ///< of the whole frame, with the ICRC's field

    Bytes bytes() const { return {network.data(), size}; }
    bool is_infiniband() const { return starts_lrh(network[0]); }
    bool is_ipv4() const { return network.size() == layout::ipv4::size + layout::udp::size; }
    /// Over IPv4: the source and the destination together.
    std::uint64_t ipv4_addresses() const {
        return boost::endian::load_little_u64(&network[layout::ipv4::source_offset]);
    }
    NetworkHeader network_header() const { return NetworkHeader::from(network); }
    /// The same as comparing its source, without building an address.
    bool is_from(const IpAddress& address) const;
};

enum class ParseResult { valid, not_roce, malformed, bad_icrc };

/// Fills `frame` if `bytes` is valid. Bytes past the IP length (Ethernet's padding) are ignored.
[[gnu::noinline]] ParseResult parse_frame(Bytes bytes, Frame& frame,
                                          IcrcRule rule = IcrcRule::required,
                                          ShortPath short_path = ShortPath::on);

/// The running ICRC of the start of a frame, which must reach at least to the end of the BTH.
Icrc icrc_of(Bytes start, std::size_t network_size);

// These two take a copy of Frame::bytes().

/// Computes the ICRC, if the frame lacks it.
void restore_icrc(MutableBytes frame, std::size_t network_size);
/// For a frame that has been checked, so that the next reader need not check it again.
void omit_icrc(MutableBytes frame);

std::size_t frame_size(const Route& route, const Packet& packet, std::size_t payload_size);

/// Builds a frame in place, in one pass over the payload.
class FrameWriter {
public:
    /// `out` has room for frame_size() bytes. The ICRC is left out if the rule allows that.
    FrameWriter(std::uint8_t* out, const Route& route, const Packet& packet,
                std::size_t payload_size, IcrcRule rule = IcrcRule::required);

    /// Only a frame without an ICRC honours this.
    void set_stores(Stores stores) { stores_ = stores; }
    /// The pieces must add up to the payload size.
    void append(Bytes piece);
    /// Adds the padding and the ICRC.
    void finish();

private:
    // These are out of line, so that a frame without an ICRC does not pay for their registers.
    [[gnu::noinline]] void start_icrc(const std::uint8_t* out, std::size_t network_size);
    [[gnu::noinline]] void append_with_icrc(Bytes piece);
    [[gnu::noinline]] void finish_with_icrc();

    std::uint8_t* at_;
    std::uint8_t padding_;
    Stores stores_ = Stores::cached;
    std::optional<Icrc> icrc_;
};

}  // namespace softhca::transport
