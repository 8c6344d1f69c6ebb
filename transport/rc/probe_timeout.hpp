#pragma once

#include <cstdint>

namespace softhca::transport {

/// A short time-out after which the requester retransmits without using up a retry, like TCP's tail
/// loss probe. No NAK reports the loss of a last packet, of a NAK or of a retransmission, and the
/// ACK time-out lasts hundreds of round trips.
///
/// It is encoded like the ACK time-out, so each step doubles or halves it. The transport has no
/// clock to measure a round trip with. It counts the round trips between two ticks, which are one
/// probe time-out apart, and shortens the time-out if there are many.
class ProbeTimeout {
public:
    std::uint8_t code() const { return code_; }

    void back_off() {
        ++code_;
        round_trips_ = idle_periods_ = 0;
    }

    void note_progress(std::uint32_t acknowledged, std::uint32_t still_in_flight) {
        if (acknowledged <= rest_of_round_) {
            rest_of_round_ -= acknowledged;
        } else {
            rest_of_round_ = still_in_flight;
            ++round_trips_;
        }
    }

    /// Sparse traffic never has many round trips between two ticks. It tries a shorter time-out
    /// once the send queue has drained often enough without a loss.
    void note_idle() {
        if (++idle_periods_ >= idle_periods_to_halve) halve();
    }

    /// Returns whether it has become shorter.
    bool tick() {
        const std::uint8_t before = code_;
        for (; round_trips_ >= round_trips_to_halve; round_trips_ /= 2) halve();
        round_trips_ = 0;
        return code_ != before;
    }

private:
    static constexpr std::uint8_t shortest = 8;  // 1.05 ms
    static constexpr std::uint32_t round_trips_to_halve = 4;
    static constexpr std::uint8_t idle_periods_to_halve = 32;

    void halve() {
        if (code_ > shortest) --code_;
        idle_periods_ = 0;
    }

    std::uint32_t rest_of_round_ = 0;  ///< PSNs that were in flight when this round trip began
    std::uint32_t round_trips_ = 0;    ///< since the last tick
    std::uint8_t idle_periods_ = 0;
    std::uint8_t code_ = shortest;
};

}  // namespace softhca::transport
