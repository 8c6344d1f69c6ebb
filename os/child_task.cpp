#include "os/child_task.hpp"

#include <sched.h>
#include <sys/wait.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <memory>

#include "os/no_cancellation.hpp"

/// clone under its other name. ThreadSanitizer would take a call of clone for a fork.
// NOLINTNEXTLINE(bugprone-reserved-identifier): glibc chose the name
extern "C" int __clone(int (*body)(void*), void* stack, int flags, void* argument, ...);

namespace softhca::os {

int run_in_child(std::function<int()> task) {
    const auto stack = std::make_unique_for_overwrite<std::array<std::max_align_t, 2048>>();
    const auto body = [](void* own) { return (*static_cast<std::function<int()>*>(own))(); };
    const NoCancellation no_cancellation;
    sigset_t all;
    sigset_t saved;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);  // or the child could run the program's handlers
    const pid_t child = __clone(body, stack->data() + stack->size(), CLONE_VM | CLONE_VFORK, &task);
    int status = 0;
    const int error = child < 0 || waitpid(child, &status, __WALL) < 0 ? errno : 0;
    pthread_sigmask(SIG_SETMASK, &saved, nullptr);
    if (error != 0) return error;
    return WIFEXITED(status) ? WEXITSTATUS(status) : EINTR;
}

}  // namespace softhca::os
