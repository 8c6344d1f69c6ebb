#pragma once

#include <cstdint>

#include "transport/wire/frame.hpp"

// For links where a kernel writes and strips the IP and UDP headers, although the ICRC covers them.
namespace softhca::transport {

// These change the ICRC at the end of a well-formed UDP payload, as if `bits` had been flipped in a
// field of the headers before it. They read nothing else.
void flip_identification(MutableBytes udp_payload, std::uint16_t bits);
void flip_source_port(MutableBytes udp_payload, std::uint16_t bits);

struct RebuiltFrame {
    Bytes bytes;
    bool is_icrc_checked = false;  ///< and right
};

/// Copies what a UDP socket received to `out`, which has room for max_frame_size bytes, behind
/// the headers that it came with. What does not fit is cut off, which makes the frame malformed.
///
/// A socket cannot tell the IPv4 identification or the DF flag. They get the values that make the
/// ICRC right, if there are any; so random damage goes unnoticed once in 2^15 times, not 2^32.
RebuiltFrame rebuild_frame(const NetworkHeader& header, Bytes udp_payload, std::uint8_t* out);

}  // namespace softhca::transport
