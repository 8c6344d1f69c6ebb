#pragma once

#include <sys/types.h>

#include <filesystem>

#include "fabric/config/settings.hpp"
#include "tests/support/process.hpp"

namespace softhca::tests {

/// A fabric for one test, which is taken down on destruction.
class ScratchFabric {
public:
    ScratchFabric();
    ScratchFabric(const ScratchFabric&) = delete;
    ScratchFabric& operator=(const ScratchFabric&) = delete;
    ~ScratchFabric();

    /// The folder does not exist until the fabric is first used.
    std::filesystem::path folder() const { return scratch_ / "fabric"; }
    /// A folder for the test's own files, which is removed with the fabric.
    const std::filesystem::path& scratch() const { return scratch_; }

    /// Settings for this fabric, with further SOFTHCA_* variables.
    fabric::Settings settings(Environment variables = {}) const;
    /// Returns `softhca SUBCOMMAND --fabric FOLDER ARGUMENTS...`.
    Command command(const std::string& subcommand, const Command& arguments = {}) const;

    /// Returns 0 if no daemon listens. The call connects to the daemon, which restarts its idle
    /// time-out.
    pid_t daemon_pid() const;
    /// The process that keeps one of the fabric's network ports, or 0.
    pid_t keeper_pid() const;
    /// Sends the daemon SIGKILL, and returns once it has gone.
    void kill_daemon() const;

private:
    std::filesystem::path scratch_;
};

}  // namespace softhca::tests
