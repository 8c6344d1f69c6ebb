#include "tools/bench/runner/processes.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "os/error.hpp"

namespace softhca::bench {
namespace {

/// This process's children that run one of softhca's programs.
std::set<pid_t> softhca_children() {
    std::set<pid_t> children;
    std::error_code ignored;
    for (const auto& entry : std::filesystem::directory_iterator("/proc", ignored)) {
        pid_t pid = 0;
        pid_t parent = 0;
        std::string name;
        char state = 0;
        std::ifstream(entry.path() / "stat") >> pid >> name >> state >> parent;
        if (parent == getpid() && name.starts_with("(softhca")) children.insert(pid);
    }
    return children;
}

}  // namespace

Processes::Processes() : inherited_(softhca_children()) {
    // Daemons leave their parents, and so become ours.
    os::check(prctl(PR_SET_CHILD_SUBREAPER, 1), "cannot adopt the fabric's daemons");
    std::signal(SIGCHLD, SIG_DFL);
}

Processes::~Processes() {
    for (std::set<pid_t> living = started_;;) {
        for (const pid_t child : living) kill(child, SIGKILL);
        for (const pid_t child : living) waitpid(child, nullptr, 0);
        living = softhca_children();
        for (const pid_t stranger : inherited_) living.erase(stranger);
        if (living.empty()) return;
    }
}

pid_t Processes::start(std::vector<std::string> command, int log, std::span<const int> kept) {
    std::vector<char*> arguments(command.size() + 1);
    for (std::size_t i = 0; i < command.size(); ++i) arguments[i] = command[i].data();
    const pid_t parent = getpid();
    if (const pid_t child = os::check(fork(), "cannot start a worker"); child != 0) {
        started_.insert(child);
        return child;
    }

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(EXIT_FAILURE);
    setpgid(0, 0);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, nullptr);
    dup2(log, STDOUT_FILENO);
    dup2(log, STDERR_FILENO);
    for (const int descriptor : kept) fcntl(descriptor, F_SETFD, 0);
    execv(arguments[0], arguments.data());
    std::fprintf(stderr, "cannot run %s: %s\n", arguments[0], std::strerror(errno));
    _exit(EXIT_FAILURE);
}

int Processes::await_end(pid_t child) {
    int status = 0;
    waitpid(child, &status, 0);
    started_.erase(child);
    return status;
}

}  // namespace softhca::bench
