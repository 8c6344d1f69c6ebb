#include "tools/cli/test/child.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <optional>

#include "os/descriptor.hpp"
#include "os/error.hpp"
#include "os/log.hpp"
#include "tools/cli/base/exit_status.hpp"
#include "tools/cli/run/launch.hpp"
#include "tools/cli/signal_set.hpp"
#include "tools/cli/test/descendants.hpp"

namespace softhca::cli {
namespace {

/// Tells the reaper to end the test, or that its parent has died.
constexpr int stop_signal = SIGPWR;

/// A terminal signals the whole process group, so the program has this one already.
bool is_from_keyboard(const siginfo_t& signal) {
    return signal.si_code == SI_KERNEL && (signal.si_signo == SIGINT || signal.si_signo == SIGQUIT);
}

/// Blocks the signals that go on to the program, and remembers what the program is to inherit.
class SignalRelay {
public:
    SignalRelay() { sigprocmask(SIG_BLOCK, &blocked_, &inherited_mask_); }

    /// Returns the next signal, or 0 after a tenth of a second.
    int pass_on_to(pid_t child) const {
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
    sigset_t blocked_ = signal_set({stop_signal, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGABRT, SIGUSR1,
                                    SIGUSR2, SIGALRM, SIGTERM});
    sigset_t inherited_mask_{};
    /// If it is ignored, there is no status to wait for.
    sighandler_t inherited_action_ = std::signal(SIGCHLD, SIG_DFL);
};

/// As fork(), but the child gets `signal` when its parent dies.
pid_t fork_bound_child(int signal, const std::string& program) {
    const pid_t parent = getpid();
    const pid_t child = os::check(fork(), "cannot start ", program);
    if (child != 0) return child;
    prctl(PR_SET_PDEATHSIG, signal);
    if (getppid() != parent) raise(SIGKILL);  // too late for that
    return 0;
}

/// Reaps every child that has ended, and says how `child` did, if it is among them.
std::optional<Ending> reap(pid_t child) {
    int status = 0;
    for (pid_t ended = 0; ended != child;) {
        ended = os::check(waitpid(-1, &status, WNOHANG), "cannot wait for the program");
        if (ended == 0) return std::nullopt;
    }
    if (WIFSIGNALED(status)) return Ending{.signal = WTERMSIG(status)};
    return Ending{.status = WEXITSTATUS(status)};
}

/// The reaper stands between us and the program, and adopts the program's orphans. We cannot do
/// that ourselves, since we may have children from before the exec, as in `2> >(tee log)`.
int run_as_reaper(const std::vector<std::string>& program, const SignalRelay& relay,
                  pid_t parent) try {
    os::check(prctl(PR_SET_CHILD_SUBREAPER, 1), "cannot adopt the test's orphans");
    std::array<int, 2> go_ahead{};
    os::check(pipe2(go_ahead.data(), O_CLOEXEC), "cannot start ", program[0]);
    const os::Descriptor awaited(go_ahead[0]);
    os::Descriptor withheld(go_ahead[1]);
    const pid_t child = fork_bound_child(SIGKILL, program[0]);
    if (child == 0) {
        withheld = {};
        pollfd hang_up{awaited.get(), POLLIN, 0};
        poll(&hang_up, 1, -1);
        relay.restore();
        _exit(become(program));
    }
    // Before the program starts: a runner may kill our parent's whole process group, and so not
    // reach a server in another.
    setpgid(0, 0);
    withheld = {};
    prctl(PR_SET_NAME, "softhca-reaper");

    std::optional<Ending> ending;
    while (!(ending = reap(child)) && relay.pass_on_to(child) != stop_signal) continue;
    if (!ending && getppid() != parent) kill(child, SIGKILL);
    end_descendants();
    return imitate(ending.value_or(Ending{.signal = SIGTERM}));
} catch (const std::exception& error) {
    os::warn_of("softhca: ", error);
    return status_refused;
}

}  // namespace

Ending run_child(const std::vector<std::string>& program, const std::function<bool()>& may_go_on) {
    const SignalRelay relay;
    const pid_t self = getpid();
    const pid_t reaper = fork_bound_child(stop_signal, program[0]);
    if (reaper == 0) _exit(run_as_reaper(program, relay, self));

    for (;; relay.pass_on_to(reaper)) {
        if (const std::optional<Ending> ending = reap(reaper)) return *ending;
        if (!may_go_on()) kill(reaper, stop_signal);
    }
}

int imitate(const Ending& ending) {
    if (ending.signal == 0) return ending.status;
    prctl(PR_SET_DUMPABLE, 0);  // or our core file would replace the child's
    const sigset_t fatal = signal_set({ending.signal});
    std::signal(ending.signal, SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &fatal, nullptr);
    raise(ending.signal);
    return status_before_signals + ending.signal;  // a container's first process cannot kill itself
}

}  // namespace softhca::cli
