#pragma once

#include <sys/types.h>

#include <csignal>

// Under `softhca test --catch-crashes`, logs the stack of a process that crashes. A fault is no
// crash for as long as the program has a handler for it, so softhca's handler only stands in for
// the default action. Without the option, these functions do nothing.
namespace softhca::shim {

bool is_watched(int signal);

/// What a watched signal has in place of SIG_DFL: it logs the crash, and dies of the signal.
struct sigaction crash_action();

/// To be called around each handler of the program.
void before_handler(int signal, const siginfo_t* info, const void* context);
void after_handler(int signal, const siginfo_t* info, const void* context);

void before_kill(pid_t process, int signal);
void before_exit(int status);

}  // namespace softhca::shim
