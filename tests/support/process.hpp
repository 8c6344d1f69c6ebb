#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "os/descriptor.hpp"

namespace softhca::tests {

using Command = std::vector<std::string>;
using Environment = std::map<std::string, std::string>;

/// Whether this build has a sanitizer. Stock programs cannot load a sanitized provider.
#ifdef SOFTHCA_SANITIZED
inline constexpr bool is_sanitized = true;
#else
inline constexpr bool is_sanitized = false;
#endif

/// Long enough for a busy machine. Only a failing test waits this long.
inline constexpr std::chrono::seconds default_limit{30};

/// For a test that checks rping's exit status. rping_preload.cpp says why.
extern const Environment rping_environment;

/// A child process, in a process group of its own that is killed on destruction.
class Process {
public:
    /// Searches PATH. The child gets this process's environment less SOFTHCA_*, plus `extra`.
    explicit Process(Command command, const Environment& extra = {});
    Process(const Process&) = delete;
    Process& operator=(const Process&) = delete;
    ~Process();

    pid_t pid() const { return pid_; }
    void signal(int number) const;

    /// The exit status as a shell gives it (128 + N after signal N), or nothing if it still runs.
    std::optional<int> wait(std::chrono::milliseconds limit = default_limit);
    /// False if the process ends, or the time runs out, before it has printed `text`.
    bool wait_for_output(std::string_view text, std::chrono::milliseconds limit = default_limit);

    /// Standard output and standard error so far, as one.
    std::string output() const;

private:
    std::optional<int> status() const;

    os::Descriptor output_;
    pid_t pid_ = 0;
};

struct Outcome {
    int status = -1;  ///< -1 if the time ran out
    std::string output;
};

/// Runs a command to its end.
Outcome run(Command command, const Environment& extra = {},
            std::chrono::milliseconds limit = default_limit);

/// Whether `condition` comes true in time.
bool eventually(const std::function<bool()>& condition,
                std::chrono::milliseconds limit = default_limit);

}  // namespace softhca::tests
