#pragma once

#include "fabric/config/settings.hpp"
#include "tools/cli/command_line.hpp"

namespace softhca::cli {

/// `softhca map`. Returns the exit status.
int map_fabric(const device::Settings& settings, const Invocation& invocation);

}  // namespace softhca::cli
