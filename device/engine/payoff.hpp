#pragma once

#include <algorithm>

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
    void record(bool won) {
        losses_ = won ? 0 : std::min(losses_ + 1, 8U);
        abstentions_ = (1U << losses_) / 4;
    }

private:
    unsigned losses_ = 0;
    unsigned abstentions_ = 0;
};

}  // namespace softhca::device
