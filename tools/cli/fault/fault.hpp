#pragma once

#include <cstdint>
#include <optional>

#include "fabric/config/settings.hpp"

namespace softhca::cli {

/// Refuses --fault specs that cannot work at a program's start. Returns the seed that was given, or
/// else chooses and prints one if a fault needs it.
std::optional<std::uint64_t> prepare_faults(const fabric::Settings& settings);

}  // namespace softhca::cli
