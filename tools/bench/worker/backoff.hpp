#pragma once

#include <sched.h>

#include "tools/bench/worker/pair_state.hpp"

namespace softhca::bench {

/// Yields the core while a backend's polls find nothing: periodically, or at once if the other
/// worker is on the same core. Polling there only delays the answer, and would count as latency.
class Backoff {
public:
    Backoff(PairState& pair_state, std::uint32_t side, bool polls_kernel)
        : own_core_(pair_state.cores[side]),
          peer_core_(pair_state.cores[1 - side]),
          period_(polls_kernel ? 128 : 4096) {}

    void note_work() { polls_ = 0; }
    /// Returns whether it has yielded.
    bool note_empty_poll() {
        const bool is_due = ++polls_ == 1 ? shares_core() : polls_ == period_;
        if (!is_due) return false;
        polls_ = 0;
        sched_yield();
        return true;
    }

private:
    bool shares_core() {
        const int core = sched_getcpu() + 1;
        // Store only a change, or the cache line would move between the workers in every exchange.
        if (own_core_ != core) own_core_ = core;
        return core != 0 && peer_core_ == core;
    }

    std::atomic<int>& own_core_;
    const std::atomic<int>& peer_core_;
    unsigned period_;
    unsigned polls_ = 0;
};

}  // namespace softhca::bench
