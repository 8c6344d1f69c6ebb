#pragma once

#include <sched.h>

#include <algorithm>

#include "transport/time.hpp"

namespace softhca::device {

/// Makes a thread that polls in vain give up its core now and then. With more busy processes than
/// cores, the peer that it waits for could otherwise run only once its time slice has ended.
class Courtesy {
public:
    static Courtesy& of_this_thread() {
        static constinit thread_local Courtesy courtesy;
        return courtesy;
    }

    void note_work() {
        empty_polls_ = 0;
        idle_since_ = transport::never;
    }

    /// Counts an empty poll, and returns whether it is time to look at the clock.
    bool note_idle() { return ++empty_polls_ % polls_between_looks == 0; }

    void yield_if_due(transport::Time now) {
        idle_since_ = std::min(idle_since_, now);
        if (crowding_ == 0 && now - idle_since_ < patience_when_alone) return;
        sched_yield();
        idle_since_ = transport::Time::clock::now();
        const bool another_ran = idle_since_ - now > bare_yield;
        crowding_ = another_ran ? 8 : std::max(crowding_ - 1, 0);
    }

private:
    static constexpr unsigned polls_between_looks = 32;
    static constexpr auto patience_when_alone = std::chrono::microseconds(20);
    static constexpr auto bare_yield = std::chrono::nanoseconds(1500);

    unsigned empty_polls_ = 0;
    int crowding_ = 0;  ///< for how many more yields we take the core to be shared
    transport::Time idle_since_ = transport::never;
};

}  // namespace softhca::device
