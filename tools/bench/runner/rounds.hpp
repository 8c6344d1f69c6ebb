#pragma once

#include "tools/bench/plan/plan.hpp"

namespace softhca::bench {

/// Fills in the plan's samples and absences. The contenders take turns, so that whatever else the
/// machine does slows them alike. One more pass then counts allocations and system calls.
void play_rounds(Plan& plan, std::uint32_t rounds);

}  // namespace softhca::bench
