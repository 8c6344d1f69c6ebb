#pragma once

#include <cstdint>

namespace softhca::transport {

/// How long a silence may last before the requester resends early. Nothing but silence shows a lost
/// tail, NAK or retransmission, and the ACK time-out is worth hundreds of round trips.
///
/// It is coded like that time-out, so a step doubles or halves it. Without a clock, it learns that
/// it is too long from the number of round trips between two ticks, which are one patience apart.
class Patience {
public:
    std::uint8_t code() const { return code_; }

    void run_out() {
        ++code_;
        round_trips_ = idle_spells_ = 0;
    }

    void note_progress(std::uint32_t acknowledged, std::uint32_t still_in_flight) {
        if (acknowledged <= rest_of_round_) {
            rest_of_round_ -= acknowledged;
        } else {
            rest_of_round_ = still_in_flight;
            ++round_trips_;
        }
    }

    /// Sparse traffic never has many round trips between ticks, so it has to try a shorter one.
    void note_idle() {
        if (++idle_spells_ >= idle_spells_to_halve) halve();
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
    static constexpr std::uint8_t idle_spells_to_halve = 32;

    void halve() {
        if (code_ > shortest) --code_;
        idle_spells_ = 0;
    }

    std::uint32_t rest_of_round_ = 0;  ///< PSNs that were in flight when this round trip began
    std::uint32_t round_trips_ = 0;    ///< since the last tick
    std::uint8_t idle_spells_ = 0;
    std::uint8_t code_ = shortest;
};

}  // namespace softhca::transport
