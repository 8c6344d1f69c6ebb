#pragma once

#include "fabric/config/settings.hpp"

namespace softhca::cli {

/// Prints a line for each thing that softhca needs. Returns 1 if something is missing that every
/// link needs, or the one that the settings name; else 0.
int examine_machine(const device::Settings& settings);

}  // namespace softhca::cli
