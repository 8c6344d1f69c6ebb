#pragma once

#include <sys/types.h>

#include <set>
#include <span>
#include <string>
#include <vector>

namespace softhca::bench {

/// Starts processes, and on destruction ends them, with the daemons and keepers that they started.
/// There is one at a time.
class Processes {
public:
    Processes();
    Processes(const Processes&) = delete;
    ~Processes();

    /// Its standard output and error go to `log`, and it inherits `kept`. It is out of the
    /// terminal's reach, and dies with this process.
    pid_t start(std::vector<std::string> command, int log, std::span<const int> kept);

    /// Waits for one that is known to be ending, and returns its wait status.
    int await_end(pid_t child);

private:
    std::set<pid_t> started_;
    std::set<pid_t> inherited_;  ///< from whatever this process was before its exec
};

}  // namespace softhca::bench
