#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace softhca::common {

/// What /proc/PID/stat says about a process. The PIDs are those that /proc shows, and /proc may
/// belong to an outer PID namespace.
struct ProcessInfo {
    std::string pid;
    std::string name;
    std::string parent;
    std::string start_time;
    char state = 0;  ///< of its main thread: R, S, T, Z and so on

    /// Returns nothing if there is no such process.
    static std::optional<ProcessInfo> read(const std::string& pid);
    static std::vector<ProcessInfo> read_all();

    /// The folder in /proc of each of its threads. There are none if it has gone.
    std::vector<std::filesystem::path> threads() const;
};

/// Like fork(), but the child gets `signal` when its parent dies. `program` is for the error
/// message.
pid_t fork_bound_child(int signal, const std::string& program);

/// Returns the null-terminated array that exec takes. It points into `words`.
std::vector<char*> argv_of(std::vector<std::string>& words);

}  // namespace softhca::common
