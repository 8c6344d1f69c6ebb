#pragma once

#include <filesystem>
#include <vector>

#include "tools/bench/plan/job.hpp"
#include "tools/bench/runner/deferred_signals.hpp"
#include "tools/bench/runner/processes.hpp"
#include "tools/bench/worker/channel.hpp"

namespace softhca::bench {

/// A worker has ended, or does not answer.
struct WorkerLost : std::runtime_error {
    using std::runtime_error::runtime_error;
};

/// A contender's workers and fabrics, for one round. Nothing of them is left to disturb the next.
/// It throws WorkerLost and Interrupted.
class Turn {
public:
    /// Returns once the workers are connected. Each gets `role`, with a seat of its own.
    Turn(const Role& role, const DeferredSignals& signals);

    /// Of all pairs together.
    Sample measure(const Job& job);

private:
    class ScratchFolder {
    public:
        ScratchFolder();
        ScratchFolder(const ScratchFolder&) = delete;
        ~ScratchFolder();

        const std::filesystem::path& path() const { return path_; }

    private:
        std::filesystem::path path_;
    };

    struct Seat {
        pid_t worker;
        Line line;
    };

    void start_worker(Role role);
    std::vector<std::string> launcher_for(const Role& role) const;
    std::vector<Sample> collect(Duration patience);
    Sample answer_from(const Seat& seat);
    std::string logged_or(const std::string& otherwise) const;
    std::filesystem::path log_path() const { return scratch_.path() / "log"; }

    const DeferredSignals& signals_;
    ScratchFolder scratch_;
    Processes processes_;  ///< ended before their folder is removed
    os::Descriptor log_;
    std::vector<Seat> seats_;
};

}  // namespace softhca::bench
