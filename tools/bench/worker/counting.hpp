#pragma once

#include "tools/bench/worker/pair_state.hpp"

namespace softhca::bench {

/// From now on, counts the heap allocations and system calls of this thread and of those that it
/// starts. It cannot be undone, so `costs` must last as long as the process.
void start_counting(CostCounters& costs);

}  // namespace softhca::bench
