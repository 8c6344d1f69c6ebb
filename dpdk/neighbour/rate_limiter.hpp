#pragma once

#include <chrono>

namespace softhca::dpdk {

using Time = std::chrono::steady_clock::time_point;

/// Allows a fixed number of events in each period.
class RateLimiter {
public:
    RateLimiter(unsigned limit, Time::duration period) : limit_(limit), period_(period) {}

    bool allow(Time now) {
        if (now >= period_end_) {
            period_end_ = now + period_;
            left_ = limit_;
        }
        if (left_ == 0) return false;
        --left_;
        return true;
    }

private:
    unsigned limit_;
    Time::duration period_;
    unsigned left_ = 0;
    Time period_end_ = Time::min();
};

}  // namespace softhca::dpdk
