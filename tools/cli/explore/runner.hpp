#pragma once

#include <sys/types.h>

#include <csignal>
#include <filesystem>
#include <functional>
#include <list>
#include <string>
#include <vector>

#include "fabric/config/test_log.hpp"
#include "tools/cli/explore/test_command.hpp"
#include "tools/cli/test/child.hpp"

namespace softhca::cli::explore {

/// What came of one `softhca test`.
struct RunResult {
    std::size_t tag = 0;  ///< as it was given to Runner::start()
    Trial trial;
    ExitStatus exit_status;
    transport::Duration duration{};
    std::string output;  ///< the last lines of its standard output and error
    std::vector<fabric::TestLog::Entry> log;

    // These go by the log, since the program may itself exit with one of softhca's statuses.
    std::vector<fabric::TestFinding> findings() const;
    bool has(fabric::TestFinding::Cause cause) const;
    bool has_timed_out() const { return has(fabric::TestFinding::Cause::hang); }
};

/// Thrown when a signal has arrived or the time budget is used up.
struct Stopped : std::exception {
    explicit Stopped(int by_signal) : signal(by_signal) {}
    int signal;  ///< 0 for the budget
};

/// Runs tests side by side. While it exists, the signals that end a command wait for finish_one().
class Runner {
public:
    Runner(const TestCommand& command, transport::Time deadline);
    Runner(const Runner&) = delete;
    /// Ends the tests that still run, and waits until their processes and fabrics have gone.
    ~Runner();

    /// Whether each later run gets a network namespace of its own.
    void set_own_networks(bool has_own) { has_own_networks_ = has_own; }
    /// `action` is called a few times a second while finish_one() waits.
    void set_progress_action(std::function<void()> action) { on_progress_ = std::move(action); }

    bool has_own_networks() const { return has_own_networks_; }
    transport::Time deadline() const { return deadline_; }
    std::size_t running() const { return runs_.size(); }
    void start(const Trial& trial, std::size_t tag = 0);
    /// Waits for one of the running tests to end. May throw Stopped.
    RunResult finish_one();
    /// No other test may be running.
    RunResult run_alone(const Trial& trial, std::size_t tag = 0);

private:
    struct Run {
        RunResult result;
        transport::Time start;
        std::filesystem::path log_path;
        std::shared_ptr<const fabric::TestLog> log;
        pid_t pid = 0;
        os::Descriptor output;  ///< empty once all its writers have closed it
    };

    [[noreturn]] void exec_test(const Run& run, const os::Descriptor& output) const;
    /// Collects output until there is some, a signal arrives or `until` has come. Returns the
    /// signal, or 0.
    int await_activity(transport::Time until);
    /// Returns a run whose `softhca test` has ended, with its exit status filled in.
    std::list<Run>::iterator reap_one();
    /// Returns whether all have ended within `limit`.
    bool await_ends(transport::Duration limit);

    const TestCommand& command_;
    transport::Time deadline_;
    bool has_own_networks_ = false;
    std::function<void()> on_progress_ = [] {};
    transport::Time next_progress_;
    sigset_t inherited_mask_{};
    os::Descriptor signals_;
    std::filesystem::path folder_;  ///< has the logs
    std::size_t started_ = 0;
    std::list<Run> runs_;
};

}  // namespace softhca::cli::explore
