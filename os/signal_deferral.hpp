#pragma once

#include <atomic>
#include <cerrno>
#include <csignal>
#include <utility>

#include "os/thread_state.hpp"

// A kernel driver finishes a call before a signal handler runs, so the handler may clean up, exit
// or fork. We do the same without a system call. The shim wraps the program's handlers, and if one
// interrupts a deferral, the wrapper blocks its signal and raises it again.
namespace softhca::os {

/// Unblocks the signals that the wrapper has blocked, so that their handlers run now.
[[gnu::cold, gnu::noinline]] inline void deliver_deferred_signals(ThreadState& thread) {
    const std::uint64_t deferred = std::exchange(thread.deferred_signals, 0);
    sigset_t signals;
    sigemptyset(&signals);
    for (int signal = 1; signal <= 64; ++signal) {
        if ((deferred >> (signal - 1) & 1) != 0) sigaddset(&signals, signal);
    }
    const int saved = errno;
    pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
    errno = saved;
}

inline void begin_signal_deferral(ThreadState* thread = ThreadState::current()) {
    if (thread != nullptr) ++thread->deferrals;
    std::atomic_signal_fence(std::memory_order_seq_cst);
}

inline void end_signal_deferral(ThreadState* thread = ThreadState::current()) {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (thread == nullptr) return;
    const bool is_outermost = --thread->deferrals == 0;
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (thread->deferred_signals != 0 && is_outermost) [[unlikely]]
        deliver_deferred_signals(*thread);
}

/// While it lives, the program's signal handlers do not run on this thread.
class SignalDeferral {
public:
    explicit SignalDeferral(ThreadState* thread = ThreadState::current()) : thread_(thread) {
        begin_signal_deferral(thread_);
    }
    SignalDeferral(const SignalDeferral&) = delete;
    ~SignalDeferral() { end_signal_deferral(thread_); }

private:
    ThreadState* thread_;
};

/// Lets signal handlers run again during a wait that may be endless. The caller holds no lock.
class SignalWindow {
public:
    SignalWindow() { end_signal_deferral(); }
    SignalWindow(const SignalWindow&) = delete;
    ~SignalWindow() { begin_signal_deferral(); }
};

}  // namespace softhca::os
