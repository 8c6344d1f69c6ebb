#include "tools/bench/runner/processes.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstring>

#include "os/error.hpp"
#include "tools/common/process.hpp"
#include "tools/common/signals.hpp"

namespace softhca::bench {
namespace {

/// Lists this process's children that run one of softhca's programs.
std::set<pid_t> softhca_children() {
    std::set<pid_t> children;
    for (const common::ProcessInfo& process : common::ProcessInfo::read_all()) {
        if (process.parent == std::to_string(getpid()) && process.name.starts_with("softhca"))
            children.insert(std::stoi(process.pid));
    }
    return children;
}

}  // namespace

Processes::Processes() : inherited_(softhca_children()) {
    // Adopt the daemons when they detach from their parents, so that we can end them.
    os::check(prctl(PR_SET_CHILD_SUBREAPER, 1), "cannot adopt the fabric's daemons");
    std::signal(SIGCHLD, SIG_DFL);
}

Processes::~Processes() {
    for (std::set<pid_t> living = started_;;) {
        for (const pid_t child : living) kill(child, SIGKILL);
        for (const pid_t child : living) waitpid(child, nullptr, 0);
        living = softhca_children();
        for (const pid_t earlier_child : inherited_) living.erase(earlier_child);
        if (living.empty()) return;
    }
}

pid_t Processes::start(std::vector<std::string> command, int log, std::span<const int> kept,
                       std::span<const int> namespaces) {
    const std::vector<char*> arguments = common::argv_of(command);
    if (const pid_t child = common::fork_bound_child(SIGKILL, "a worker"); child != 0) {
        started_.insert(child);
        return child;
    }

    setpgid(0, 0);
    const sigset_t none = common::signal_set({});
    sigprocmask(SIG_SETMASK, &none, nullptr);
    dup2(log, STDOUT_FILENO);
    dup2(log, STDERR_FILENO);
    for (const int descriptor : kept) fcntl(descriptor, F_SETFD, 0);
    if (std::ranges::all_of(namespaces, [](int descriptor) { return setns(descriptor, 0) == 0; }))
        execv(arguments[0], arguments.data());
    std::fprintf(stderr, "cannot run %s: %s\n", arguments[0], std::strerror(errno));
    _exit(EXIT_FAILURE);
}

int Processes::wait_for_exit(pid_t child) {
    int status = 0;
    waitpid(child, &status, 0);
    started_.erase(child);
    return status;
}

}  // namespace softhca::bench
