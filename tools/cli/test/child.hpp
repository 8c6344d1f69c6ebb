#pragma once

#include <functional>
#include <string>
#include <vector>

// Running a program as a child, so that to the caller it looks as if we had become it.
namespace softhca::cli {

struct ExitStatus {
    int status = 0;
    int signal = 0;  ///< the signal that killed the process, or 0

    bool is_success() const { return status == 0 && signal == 0; }
};

/// Runs the program, and returns once it and all its descendants have ended. While the program
/// runs, it calls `may_continue` ten times a second, and ends them all if that returns false.
///
/// The signals that ask this process to end go to the program instead, and stay blocked afterwards.
/// If this process is killed, so is the program.
ExitStatus run_child(const std::vector<std::string>& program,
                     const std::function<bool()>& may_continue);

/// Dies of the same signal, or returns the exit status.
int exit_like(const ExitStatus& exit_status);

}  // namespace softhca::cli
