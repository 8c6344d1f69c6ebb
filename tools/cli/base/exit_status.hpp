#pragma once

#include "fabric/config/test_log.hpp"

namespace softhca::cli {

/// After a wrong option, or anything else that stops softhca itself.
inline constexpr int status_refused = 2;

// Of `softhca test`.
using device::status_finding;
inline constexpr int status_too_little_traffic = 87;
inline constexpr int status_impossible_fault = 88;

// As a shell has them.
inline constexpr int status_not_executable = 126;
inline constexpr int status_not_found = 127;
inline constexpr int status_before_signals = 128;

}  // namespace softhca::cli
