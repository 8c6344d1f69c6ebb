#pragma once

#include <sched.h>

#include "tools/bench/worker/pair_state.hpp"

namespace softhca::bench {

/// Gives up the core while a contender polls in vain: now and then, or at once if its partner is on
/// the same core. Polling there only delays the answer, and would count as the contender's latency.
class Backoff {
public:
    Backoff(Scoreboard& scoreboard, std::uint32_t side, bool polls_kernel)
        : own_core_(scoreboard.cores[side]),
          partners_core_(scoreboard.cores[1 - side]),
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
        // A store would take the cache line from the partner in every exchange.
        if (own_core_ != core) own_core_ = core;
        return core != 0 && partners_core_ == core;
    }

    std::atomic<int>& own_core_;
    const std::atomic<int>& partners_core_;
    unsigned period_;
    unsigned polls_ = 0;
};

}  // namespace softhca::bench
