#pragma once

#include <algorithm>
#include <chrono>

#include "transport/time.hpp"

namespace softhca::device {

/// Whether a gamble, such as spinning for the next frame, has lately been worth its cost. After a
/// run of losses it is tried ever more rarely, but never given up.
class Payoff {
public:
    bool should_try() {
        if (abstentions_ == 0) return true;
        --abstentions_;
        return false;
    }

    /// `overrun` is how long the try went on past its limit. One that yields to a busy process
    /// loses a whole time slice, which costs as much as hundreds of wins have saved.
    void record(bool won, transport::Duration overrun) {
        losses_ = won ? 0 : std::min(losses_ + 1, 8U);
        const auto lost_wins = std::clamp(overrun, {}, longest_slice) / saved_by_a_win;
        abstentions_ = (1U << losses_) / 4 + static_cast<unsigned>(lost_wins);
    }

private:
    static constexpr transport::Duration saved_by_a_win = std::chrono::microseconds(10);
    static constexpr transport::Duration longest_slice = std::chrono::milliseconds(10);

    unsigned losses_ = 0;
    unsigned abstentions_ = 0;
};

}  // namespace softhca::device
