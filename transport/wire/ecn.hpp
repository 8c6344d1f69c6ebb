#pragma once

#include <cstdint>

#include "transport/wire/bytes.hpp"

namespace softhca::transport {

/// The low two bits of an IP header's traffic class.
enum class Ecn : std::uint8_t { incapable = 0, capable_1 = 1, capable = 2, congested = 3 };

/// `frame` has at least its network headers. An InfiniBand frame is not ECN-capable.
inline Ecn ecn_of(Bytes frame) {
    if (frame[0] >> 4 == 4) return static_cast<Ecn>(frame[1] & 3);
    return frame[0] >> 4 == 6 ? static_cast<Ecn>(frame[1] >> 4 & 3) : Ecn::incapable;
}

/// Sets Congestion Experienced, as a switch does. The ICRC does not cover it. Returns false if the
/// frame is not ECN-capable.
bool mark_congested(MutableBytes frame);

}  // namespace softhca::transport
