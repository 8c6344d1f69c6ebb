#pragma once

#include <cstdint>

#include "transport/wire/frame.hpp"

// For links where a kernel writes and strips the IP and UDP headers, although the ICRC covers them.
namespace softhca::transport {

// These change a field of a well-formed frame, and its ICRC to match, without reading the payload.
void set_identification(MutableBytes ipv4_frame, std::uint16_t identification);
void set_source_port(MutableBytes frame, std::uint16_t port);

/// Copies what a UDP socket received to `out`, which has room for max_frame_size bytes, behind
/// the headers that it came with. What does not fit is cut off, which makes the frame malformed.
///
/// A socket cannot tell the IPv4 identification or the DF flag. They get the values that make the
/// ICRC right, if there are any; so random damage goes unnoticed once in 2^15 times, not 2^32.
Bytes rebuild_frame(const NetworkHeader& header, Bytes udp_payload, std::uint8_t* out);

}  // namespace softhca::transport
