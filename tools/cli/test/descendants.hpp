#pragma once

#include <string>
#include <vector>

#include "tools/common/process.hpp"

namespace softhca::cli {

/// The name of the process that FabricGuard starts.
inline constexpr const char* sweeper_name = "softhca-sweeper";
/// The name of the process between the command and the program.
inline constexpr const char* reaper_name = "softhca-reaper";

/// Returns "NAME (process PID)".
std::string title_of(const common::ProcessInfo& process);

/// The descendants of this process's reaper, less softhca's daemons. Parents come first.
std::vector<common::ProcessInfo> processes_of_test();

/// The time that processes get to end by themselves.
enum class Grace { none, brief };

/// Ends every descendant of this process, which is a subreaper: by TERM, and then by KILL. It
/// spares softhca's daemons, which may serve others, and go by themselves.
void end_descendants(Grace grace);

}  // namespace softhca::cli
