#pragma once

#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <utility>

#include "transport/time.hpp"

namespace softhca::device {

/// Makes a thread that polls in vain give up its core now and then. With more busy processes than
/// cores, the peer that it waits for could otherwise run only once its time slice has ended.
class Courtesy {
public:
    static Courtesy& of_this_thread() {
        // This aligns the library's whole thread-local block. If that begins 16 bytes into a page,
        // GCC 12's LeakSanitizer misreads it and crashes the program at exit.
        alignas(64) static constinit thread_local Courtesy courtesy;
        return courtesy;
    }

    void note_work() {
        empty_polls_ = 0;
        idle_since_ = transport::never;
    }

    /// Counts an empty poll, and returns whether it is time to look at the clock.
    bool note_idle() { return ++empty_polls_ % polls_between_looks == 0; }

    /// A caller that gives up after a while says how long it can wait at most.
    void yield_if_due(transport::Time now, transport::Duration limit = most_patience) {
        idle_since_ = std::min(idle_since_, now);
        if (crowding_ == 0 && now - idle_since_ < std::min(patience_, limit)) return;
        sched_yield();
        idle_since_ = transport::Time::clock::now();
        const bool was_slow = idle_since_ - now > bare_yield;
        if (crowding_ > 1 || (crowding_ == 1 && !was_slow)) {
            --crowding_;
        } else if (was_slow && was_displaced()) {
            crowding_ = 16;
            patience_ = least_patience;
        } else {
            crowding_ = 0;
            patience_ = std::min(2 * patience_, most_patience);
        }
    }

private:
    /// A slow yield may only have been a traced one.
    bool was_displaced() {
        rusage usage{};
        getrusage(RUSAGE_THREAD, &usage);
        return std::exchange(displacements_, usage.ru_nivcsw) != usage.ru_nivcsw;
    }

    static constexpr unsigned polls_between_looks = 24;
    static constexpr transport::Duration least_patience = std::chrono::microseconds(20);
    static constexpr transport::Duration most_patience = 16 * least_patience;
    static constexpr auto bare_yield = std::chrono::nanoseconds(1500);

    unsigned empty_polls_ = 0;
    long displacements_ = 0;
    int crowding_ = 0;  ///< for how many more yields we take the core to be shared
    transport::Duration patience_ = least_patience;  ///< while we take it to be ours alone
    transport::Time idle_since_ = transport::never;
};

}  // namespace softhca::device
