#pragma once

#include "fabric/config/test_log.hpp"

namespace softhca::cli {

/// An option was wrong, or something else stopped softhca itself.
inline constexpr int status_refused = 2;

// The reasons for which `softhca test` fails a program.
using fabric::status_finding;
inline constexpr int status_too_little_traffic = 87;
inline constexpr int status_impossible_fault = 88;
inline constexpr int status_crash = 89;
inline constexpr int status_timeout = 124;  ///< as that of timeout(1)

// These follow the shell's conventions.
inline constexpr int status_not_executable = 126;
inline constexpr int status_not_found = 127;
inline constexpr int status_before_signals = 128;

}  // namespace softhca::cli
