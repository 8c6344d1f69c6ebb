#pragma once

namespace softhca::cli {

/// The name of the process that FabricGuard starts.
inline constexpr const char* sweeper_name = "softhca-sweeper";

/// Ends every descendant of this process, which is a subreaper: by TERM, and then by KILL. It
/// spares softhca's daemons, which may serve others, and go by themselves.
void end_descendants();

}  // namespace softhca::cli
