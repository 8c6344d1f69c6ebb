#pragma once

#include <chrono>

namespace softhca::dpdk {

using Time = std::chrono::steady_clock::time_point;

/// Allows something so many times in each period.
class Budget {
public:
    Budget(unsigned times, Time::duration period) : times_(times), period_(period) {}

    bool spend(Time now) {
        if (now >= renewal_) {
            renewal_ = now + period_;
            left_ = times_;
        }
        if (left_ == 0) return false;
        --left_;
        return true;
    }

private:
    unsigned times_;
    Time::duration period_;
    unsigned left_ = 0;
    Time renewal_ = Time::min();
};

}  // namespace softhca::dpdk
