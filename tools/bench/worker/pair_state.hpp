#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace softhca::bench {

struct Tally {
    std::atomic<std::uint64_t> allocations;
    std::atomic<std::uint64_t> system_calls;
    std::atomic<bool> misses_system_calls;
};

/// Memory that a pair of workers shares, to say what must not disturb the link. It starts as zeros.
struct Scoreboard {
    struct alignas(128) Side {
        std::atomic<bool> has_heard;
        std::atomic<std::uint64_t> frames_taken;
    };

    /// How many messages the run has. The leader says so before it sends the last.
    alignas(128) std::atomic<std::uint64_t> total;
    alignas(128) Tally tally;
    /// Where each side last began to wait, counted from 1.
    alignas(128) std::array<std::atomic<int>, 2> cores;
    std::array<Side, 2> sides;  ///< for a bare carrier, which has no acknowledgements
};

}  // namespace softhca::bench
