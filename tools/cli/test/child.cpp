#include "tools/cli/test/child.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <climits>
#include <csignal>
#include <optional>

#include "os/descriptor.hpp"
#include "os/error.hpp"
#include "os/log.hpp"
#include "tools/cli/base/exit_status.hpp"
#include "tools/cli/run/launch.hpp"
#include "tools/cli/test/descendants.hpp"
#include "tools/common/process.hpp"
#include "tools/common/signals.hpp"

namespace softhca::cli {
namespace {

/// Tells the reaper to end the test, or that its parent has died.
constexpr int stop_signal = SIGPWR;

/// A terminal signals the whole process group, so the program has already received such a signal.
bool is_from_keyboard(const siginfo_t& signal) {
    return signal.si_code == SI_KERNEL && (signal.si_signo == SIGINT || signal.si_signo == SIGQUIT);
}

/// Blocks the signals that are forwarded to the program, and saves the state that the program must
/// inherit.
class SignalRelay {
public:
    SignalRelay() { sigprocmask(SIG_BLOCK, &blocked_, &inherited_mask_); }

    /// Waits up to 100 ms for a signal, and forwards it if it is meant for the program. Returns its
    /// number, or 0.
    int forward_to(pid_t child) const {
        constexpr timespec tenth{0, 100'000'000};
        siginfo_t signal{};
        if (sigtimedwait(&blocked_, &signal, &tenth) < 0) return 0;
        const int number = signal.si_signo;
        if (number != SIGCHLD && number != stop_signal && !is_from_keyboard(signal))
            kill(child, number);
        return number;
    }

    void restore() const {
        std::signal(SIGCHLD, inherited_action_);
        sigprocmask(SIG_SETMASK, &inherited_mask_, nullptr);
    }

private:
    sigset_t blocked_ = common::signal_set({stop_signal, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGABRT,
                                            SIGUSR1, SIGUSR2, SIGALRM, SIGTERM});
    sigset_t inherited_mask_{};
    /// SIGCHLD is reset, because ignoring it makes Linux discard the children's exit statuses.
    sighandler_t inherited_action_ = std::signal(SIGCHLD, SIG_DFL);
};

/// Reaps the children that have ended. Returns the status of `child` if it is among them.
std::optional<ExitStatus> reap(pid_t child) {
    int status = 0;
    for (pid_t ended = 0; ended != child;) {
        ended = os::check(waitpid(-1, &status, WNOHANG), "cannot wait for the program");
        if (ended == 0) return std::nullopt;
    }
    if (WIFSIGNALED(status)) return ExitStatus{.signal = WTERMSIG(status)};
    return ExitStatus{.status = WEXITSTATUS(status)};
}

/// The reaper is the program's parent, and adopts its orphans. The command cannot do that itself,
/// since it may have inherited children across its exec, as in `2> >(tee log)`. It closes
/// `running` when the program has ended.
int run_as_reaper(const std::vector<std::string>& program, const SignalRelay& relay, pid_t parent,
                  os::Descriptor running) try {
    os::check(prctl(PR_SET_CHILD_SUBREAPER, 1), "cannot adopt the test's orphans");
    // The child waits until the reaper closes this pipe.
    os::Pipe go_ahead = os::make_pipe();
    const pid_t child = common::fork_bound_child(SIGKILL, program[0]);
    if (child == 0) {
        go_ahead.writer = {};
        pollfd hang_up{go_ahead.reader.get(), POLLIN, 0};
        poll(&hang_up, 1, -1);
        relay.restore();
        _exit(exec_program(program));
    }
    // Leave the process group before the program starts. If a test runner kills that group, the
    // reaper must survive to end any servers in other groups.
    setpgid(0, 0);
    go_ahead.writer = {};
    prctl(PR_SET_NAME, reaper_name);

    std::optional<ExitStatus> exit_status;
    while (!(exit_status = reap(child)) && relay.forward_to(child) != stop_signal) continue;
    running = {};
    if (!exit_status && getppid() != parent) kill(child, SIGKILL);
    end_descendants(exit_status ? Grace::brief : Grace::none);
    return exit_like(exit_status.value_or(ExitStatus{.signal = SIGTERM}));
} catch (const std::exception& error) {
    os::warn_of("softhca: ", error);
    return status_refused;
}

/// Goes past the shim, to which an outer --catch-crashes would make our death a crash of its own.
void restore_default_action(int signal) {
    const struct sigaction by_default {};  // all zeros, which the kernel's shorter form is too
    syscall(SYS_rt_sigaction, signal, &by_default, nullptr, NSIG / CHAR_BIT);
}

}  // namespace

ExitStatus run_child(const std::vector<std::string>& program,
                     const std::function<bool()>& may_continue) {
    const SignalRelay relay;
    const pid_t self = getpid();
    os::Pipe running = os::make_pipe();
    const pid_t reaper = common::fork_bound_child(stop_signal, program[0]);
    if (reaper == 0) _exit(run_as_reaper(program, relay, self, std::move(running.writer)));
    running.writer = {};

    for (;; relay.forward_to(reaper)) {
        if (const std::optional<ExitStatus> exit_status = reap(reaper)) return *exit_status;
        pollfd hang_up{running.reader.get(), POLLIN, 0};
        if (poll(&hang_up, 1, 0) <= 0 && !may_continue()) kill(reaper, stop_signal);
    }
}

int exit_like(const ExitStatus& exit_status) {
    if (exit_status.signal == 0) return exit_status.status;
    prctl(PR_SET_DUMPABLE, 0);  // or our core file would replace the child's
    const sigset_t fatal = common::signal_set({exit_status.signal});
    restore_default_action(exit_status.signal);
    sigprocmask(SIG_UNBLOCK, &fatal, nullptr);
    raise(exit_status.signal);
    // Only PID 1 of a container gets here, since it cannot kill itself.
    return status_before_signals + exit_status.signal;
}

}  // namespace softhca::cli
