#pragma once

#include <sys/types.h>

#include <set>
#include <span>
#include <string>
#include <vector>

namespace softhca::bench {

/// Starts processes, and on destruction ends them, with the daemons and keepers that they started.
/// Only one such object may exist at a time.
class Processes {
public:
    Processes();
    Processes(const Processes&) = delete;
    ~Processes();

    /// Starts a child whose output goes to `log`, and which inherits the descriptors in `kept`. It
    /// runs in the `namespaces`, gets no signals from the terminal, and dies with this process.
    pid_t start(std::vector<std::string> command, int log, std::span<const int> kept,
                std::span<const int> namespaces);

    /// Waits for a child that is known to be ending, and returns its wait status.
    int wait_for_exit(pid_t child);

private:
    std::set<pid_t> started_;
    std::set<pid_t> inherited_;  ///< children from before our exec, which are left alone
};

}  // namespace softhca::bench
