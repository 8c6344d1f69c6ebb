#pragma once

#include <filesystem>
#include <vector>

#include "tools/bench/plan/job.hpp"
#include "tools/bench/runner/deferred_signals.hpp"
#include "tools/bench/runner/hosts.hpp"
#include "tools/bench/runner/processes.hpp"
#include "tools/bench/worker/channel.hpp"

namespace softhca::bench {

/// A worker has ended, or does not answer.
struct WorkerLost : std::runtime_error {
    using std::runtime_error::runtime_error;
};

/// A backend's workers and fabrics, for one round. Destruction removes them, so that they cannot
/// disturb the next backend. Its methods throw WorkerLost and Interrupted.
class WorkerGroup {
public:
    /// Starts the workers, and returns once they are connected. Each gets `config` with its own
    /// index. Only a setup between hosts needs `hosts`.
    WorkerGroup(const WorkerConfig& config, const std::optional<Hosts>& hosts,
                const DeferredSignals& signals);

    /// Runs the job on every pair of workers, and returns their combined result.
    Sample measure(const Job& job);

private:
    struct ScratchFolder {
        ScratchFolder();
        ScratchFolder(const ScratchFolder&) = delete;
        ~ScratchFolder();

        std::filesystem::path path;
    };

    struct WorkerHandle {
        pid_t pid;
        Channel channel;
    };

    void start_worker(WorkerConfig config);
    std::vector<std::string> launcher_for(const WorkerConfig& config) const;
    std::vector<Sample> collect(Duration timeout);
    Sample answer_from(const WorkerHandle& worker);
    std::string first_log_line_or(const std::string& otherwise) const;
    std::filesystem::path log_path() const { return scratch_.path / "log"; }

    const std::optional<Hosts>& hosts_;
    const DeferredSignals& signals_;
    ScratchFolder scratch_;
    Processes processes_;  ///< ended before their folder is removed
    os::Descriptor log_;
    std::vector<WorkerHandle> workers_;
};

}  // namespace softhca::bench
