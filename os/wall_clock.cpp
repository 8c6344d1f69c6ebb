#include "os/wall_clock.hpp"

#include <algorithm>
#include <atomic>

namespace softhca::os {
namespace {

/// Bounds on how far the wall clock is ahead of the steady clock.
struct ClockOffset {
    std::chrono::nanoseconds least;
    std::chrono::nanoseconds most;
};

ClockOffset measure_clock_offset() {
    const auto before = std::chrono::steady_clock::now().time_since_epoch();
    const auto wall = std::chrono::system_clock::now().time_since_epoch();
    const auto after = std::chrono::steady_clock::now().time_since_epoch();
    return {wall - after, wall - before};
}

}  // namespace

// The clocks run at the same rate, so their offset changes only when the wall clock is set or the
// machine sleeps. Measurements jitter by nanoseconds, so we keep one until it is clearly wrong.
std::chrono::nanoseconds wall_clock_at(std::chrono::steady_clock::time_point moment) {
    constexpr std::chrono::microseconds tolerance(10);
    constexpr int attempts = 8;
    static constinit std::atomic<std::chrono::nanoseconds> kept{std::chrono::nanoseconds::min()};

    std::chrono::nanoseconds offset = kept.load();
    const ClockOffset measured = measure_clock_offset();
    if (offset < measured.least - tolerance || offset > measured.most + tolerance) {
        // We keep a lower bound, so that a later correction never moves the results backward.
        std::chrono::nanoseconds best = measured.least;
        for (int i = 0; i < attempts; ++i) best = std::max(best, measure_clock_offset().least);
        if (kept.compare_exchange_strong(offset, best)) offset = best;
    }
    return moment.time_since_epoch() + offset;
}

}  // namespace softhca::os
