#pragma once

#include <array>

#include "fabric/config/switches.hpp"

namespace softhca::fabric {

/// What --strict looks for.
enum class StrictCheck { leaks };

inline constexpr auto strict_check_table = std::to_array<Switch>({
    {"leaks", "Objects remain at exit."},
});

using StrictChecks = SwitchSet<StrictCheck, strict_check_table>;

}  // namespace softhca::fabric
