#pragma once

#include <functional>
#include <string>
#include <vector>

// Running a program as a child, so that to the caller it looks as if we had become it.
namespace softhca::cli {

struct Ending {
    int status = 0;
    int signal = 0;  ///< that killed it, if any

    bool is_success() const { return status == 0 && signal == 0; }
};

/// Returns once the program has ended, and all that it left running has been ended too. Meanwhile
/// it asks `may_go_on` ten times a second, and ends them all if that says no.
///
/// The signals that ask this process to end go to the program instead, and stay blocked afterwards.
/// If this process is killed, so is the program.
Ending run_child(const std::vector<std::string>& program, const std::function<bool()>& may_go_on);

/// Dies of the same signal, or returns the exit status.
int imitate(const Ending& ending);

}  // namespace softhca::cli
