#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "transport/time.hpp"
#include "transport/wire/packet.hpp"

namespace softhca::transport {

enum class Nak : std::uint8_t { sequence_error, invalid_request, remote_access, remote_operation };

/// The first byte of an AETH: what kind of answer this is, and a code that depends on the kind.
struct Syndrome {
    enum class Kind : std::uint8_t { ack, rnr_nak, reserved, nak };

    Kind kind;
    std::uint8_t code;

    static constexpr Syndrome decode(std::uint8_t byte) {
        return {static_cast<Kind>(byte >> 5 & 3), static_cast<std::uint8_t>(byte & 31)};
    }
    static constexpr Syndrome of(Nak nak) { return {Kind::nak, static_cast<std::uint8_t>(nak)}; }
    static constexpr bool is_sequence_nak(const Packet& packet) {
        return packet.opcode == Opcode::acknowledge &&
               packet.syndrome == of(Nak::sequence_error).encode();
    }
    constexpr std::uint8_t encode() const {
        return static_cast<std::uint8_t>(static_cast<int>(kind) << 5 | code);
    }
};

// Credits and RNR timers share one scale: 0, 1, 2, 3, 4, 6, 8, 12, ..., doubling every two codes.
constexpr std::uint32_t scale_value(std::uint32_t code) {
    return code < 4 ? code : (2 + code % 2) << (code / 2 - 1);
}

inline constexpr std::uint8_t no_credit_information = 31;

/// The largest code that promises no more than `receives`.
constexpr std::uint8_t credit_code(std::uint32_t receives) {
    if (receives < 4) return static_cast<std::uint8_t>(receives);
    const std::uint32_t top_bit = std::bit_width(receives) - 1;
    return static_cast<std::uint8_t>(std::min(2 * top_bit + (receives >> (top_bit - 1) & 1), 30U));
}

/// Code 0 is the longest delay, 655.36 ms, as in the table rnrnak_usec of Linux's rxe_comp.c.
constexpr Duration rnr_delay(std::uint8_t code) {
    return std::chrono::microseconds(10) * scale_value(code == 0 ? 32 : code);
}

/// For the codes 1 to 31; 0 means that there is no time-out.
constexpr Duration ack_timeout(std::uint8_t code) {
    return Duration(std::int64_t{4096} << code);
}

/// How long a request may go unanswered, over its first try and all its retries.
constexpr Duration retry_time(std::uint8_t timeout_code, std::uint8_t retry_count) {
    return ack_timeout(timeout_code) * (retry_count + 1);
}

}  // namespace softhca::transport
