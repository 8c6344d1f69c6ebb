#pragma once

#include "tools/bench/plan/plan.hpp"

namespace softhca::bench {

/// Fills in the plan's samples and errors. The backends take turns, so that other load on the
/// machine slows them alike. One more pass then counts allocations and system calls.
void run_rounds(Plan& plan, std::uint32_t rounds);

}  // namespace softhca::bench
