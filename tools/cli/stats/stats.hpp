#pragma once

#include "fabric/config/settings.hpp"
#include "tools/cli/command_line.hpp"

namespace softhca::cli {

/// Prints the fabric's adapters, processes and QPs, with their counters, to standard output.
void print_stats(const device::Settings& settings, Format format);

}  // namespace softhca::cli
