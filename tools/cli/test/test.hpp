#pragma once

#include "fabric/config/settings.hpp"
#include "tools/cli/command_line.hpp"

namespace softhca::cli {

/// `softhca test`. Returns the exit status, unless the program dies of a signal: then so does this.
int run_test(const Invocation& invocation, const device::Settings& settings);

}  // namespace softhca::cli
