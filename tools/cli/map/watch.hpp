#pragma once

#include "tools/cli/command_line.hpp"
#include "tools/cli/map/paths.hpp"

namespace softhca::cli {

/// Prints a line whenever an adapter or a path fails or returns, until a signal ends the process.
[[noreturn]] void watch_fabric(const device::Settings& settings, const MapScope& scope,
                               Format format);

}  // namespace softhca::cli
