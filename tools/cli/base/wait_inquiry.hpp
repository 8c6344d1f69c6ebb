#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "fabric/config/wait.hpp"
#include "fabric/telemetry/stats_snapshot.hpp"

namespace softhca::cli {

struct WaitAnswer {
    std::string pid;  ///< as /proc shows it, or empty if it does not
    /// For a process that is stopped or does not answer, there is one that says so.
    std::vector<fabric::Wait> waits;
};

/// Asks all processes in `stats` at once what they wait for throughout `period`. One that has not
/// answered after `patience` is given up. Those that cannot be asked, such as keepers, are left
/// out.
std::map<fabric::MemberId, WaitAnswer> inquire_about_waits(const fabric::Settings& settings,
                                                           const fabric::StatsSnapshot& stats,
                                                           std::chrono::milliseconds period,
                                                           std::chrono::milliseconds patience);

/// Returns a wait of the kind `stopped` if the process is, by a signal or in a debugger.
std::optional<fabric::Wait> wait_of_stopped(const std::string& pid);

}  // namespace softhca::cli
