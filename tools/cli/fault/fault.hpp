#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "fabric/config/settings.hpp"

namespace softhca::cli {

/// Checks that a program can start with its --fault specs, and returns their seed, if they have
/// or need one. One that this has to choose is printed.
std::optional<std::uint64_t> prepare_faults(const device::Settings& settings);

/// `softhca fault WORD...`. Returns once the fabric's programs have applied the change.
void change_faults(const std::vector<std::string>& words, const device::Settings& settings);

}  // namespace softhca::cli
