#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "fabric/config/settings.hpp"

namespace softhca::cli {

/// Refuses `process=NAME:N` unless a test encloses this command.
void require_test_for_process_numbers(std::span<const fabric::Fault> faults,
                                      const fabric::Settings& settings);

/// Refuses --fault specs that cannot work at a program's start. Returns the seed that was given, or
/// else chooses and prints one if a fault needs it.
std::optional<std::uint64_t> prepare_faults(const fabric::Settings& settings);

}  // namespace softhca::cli
