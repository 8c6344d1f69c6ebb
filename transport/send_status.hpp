#pragma once

#include <cstdint>

#include "transport/wire/psn.hpp"

namespace softhca::transport {

/// How far the oldest unfinished request of a QP has got.
struct SendStatus {
    Psn unacked;                     ///< advances as the request does
    bool is_in_flight = false;       ///< it has begun, and awaits an answer
    bool waits_for_receive = false;  ///< after an RNR NAK
    std::uint8_t retries = 0;        ///< since the last progress
};

}  // namespace softhca::transport
