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

    /// Does not exist until the fabric is first used.
    std::filesystem::path folder() const { return scratch_ / "fabric"; }
    /// A folder for the test's own files, which goes with the fabric.
    const std::filesystem::path& scratch() const { return scratch_; }

    /// Settings for this fabric, with further SOFTHCA_* variables.
    device::Settings settings(Environment variables = {}) const;
    /// `softhca VERB --fabric FOLDER ARGUMENTS...`
    Command command(const std::string& verb, const Command& arguments = {}) const;

    /// 0 if no daemon listens. Asking counts as a use of the daemon.
    pid_t daemon_pid() const;
    /// With SIGKILL. Returns once the daemon has gone.
    void kill_daemon() const;

private:
    std::filesystem::path scratch_;
};

}  // namespace softhca::tests
