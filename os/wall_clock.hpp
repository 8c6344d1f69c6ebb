#pragma once

#include <chrono>

namespace softhca::os {

/// What the wall clock showed at a moment of the steady clock. Later moments give later results,
/// unless the wall clock is set back.
std::chrono::nanoseconds wall_clock_at(std::chrono::steady_clock::time_point moment);

}  // namespace softhca::os
