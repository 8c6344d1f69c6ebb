#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace softhca::bench {

struct CostCounters {
    std::atomic<std::uint64_t> allocations;
    std::atomic<std::uint64_t> system_calls;
    std::atomic<bool> misses_system_calls;
};

/// Memory that a pair of workers shares, to coordinate without using the link. It starts as zeros.
struct PairState {
    struct alignas(128) Side {
        std::atomic<bool> has_received;
        std::atomic<std::uint64_t> frames_taken;
    };

    /// The number of messages in the run. The leader sets it before it sends the last one.
    alignas(128) std::atomic<std::uint64_t> total;
    alignas(128) CostCounters costs;
    /// The core on which each side last began to wait, plus 1.
    alignas(128) std::array<std::atomic<int>, 2> cores;
    std::array<Side, 2> sides;  ///< for a bare carrier, which has no acknowledgements
};

}  // namespace softhca::bench
