// The interposed calls that install signal handlers. Each handler is wrapped, so that it can wait
// until its thread has left the provider: see os/signal_deferral.hpp. The wrappers also tell
// crashes.cpp what becomes of the signals that it watches.
#include "verbs-provider/shim/process_calls/signals.hpp"

#include <pthread.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>

#include "verbs-provider/shim/process_calls/crashes.hpp"
#include "verbs-provider/shim/support/errors.hpp"
#include "verbs-provider/shim/support/next.hpp"
#include "verbs-provider/shim/support/thread_state.hpp"

namespace softhca::shim {
namespace {

using InfoHandler = void (*)(int, siginfo_t*, void*);

std::array<std::atomic<sighandler_t>, NSIG> plain_handlers;
std::array<std::atomic<InfoHandler>, NSIG> info_handlers;

/// The process that these tables describe. A vfork child shares the memory, but has its own
/// handlers.
std::atomic<pid_t> owner = [] {
    pthread_atfork(nullptr, nullptr, [] { owner = getpid(); });
    return getpid();
}();

bool is_deferrable(int signal) {
    switch (signal) {
    // These concern the interrupted instruction, so their handlers must run at once.
    case SIGSEGV:
    case SIGBUS:
    case SIGFPE:
    case SIGILL:
    case SIGTRAP:
    case SIGSYS:
    case SIGPROF:
    // The Boehm collector stops all threads with this, and the provider might be waiting for one
    // that has stopped.
    case SIGPWR: return false;
    default: return signal > 0 && signal < NSIG && signal <= 64;
    }
}

bool is_wrapped(int signal) {
    return is_deferrable(signal) || is_watched(signal);
}

/// A real-time signal that is raised again is queued behind those that came after it. To keep the
/// order, its siginfo is saved here. Until it is delivered again, each handler gets the saved
/// siginfo, and the new one is saved in its place.
[[gnu::tls_model("initial-exec")]] constinit thread_local siginfo_t oldest_signal{};
constexpr int raised_again = -1;  // in si_errno

void restore_order(int signal, siginfo_t* info) {
    if (info == nullptr || oldest_signal.si_signo != signal) return;
    std::swap(*info, oldest_signal);
    if (oldest_signal.si_errno == raised_again) oldest_signal.si_signo = 0;
}

bool raise_again(int signal, siginfo_t info) {
    const bool keeps_order = signal >= SIGRTMIN && oldest_signal.si_signo == 0;
    if (keeps_order) {
        oldest_signal = info;
        info.si_errno = raised_again;
    }
    if (SOFTHCA_NEXT(syscall)(SYS_rt_tgsigqueueinfo, getpid(), gettid(), signal, &info) == 0)
        return true;
    if (keeps_order) oldest_signal.si_signo = 0;
    return false;
}

/// Blocks the signal and raises it again. Returns false if the program's handler must run now.
bool defer(int signal, siginfo_t* info, void* context, InfoHandler wrapper) {
    if (this_thread.deferrals == 0 || info == nullptr || context == nullptr) return false;
    if (!is_deferrable(signal)) return false;
    if (signal == SIGABRT && info->si_pid == getpid()) return false;  // abort() does not wait
    const KeepErrno keep_errno;

    // It is blocked both now, in case of SA_NODEFER, and once the wrapper has returned.
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, signal);
    pthread_sigmask(SIG_BLOCK, &only, nullptr);
    sigaddset(&static_cast<ucontext_t*>(context)->uc_sigmask, signal);
    std::atomic_ref(this_thread.deferred_signals) |= std::uint64_t{1} << (signal - 1);

    struct sigaction action {};
    SOFTHCA_NEXT(sigaction)(signal, nullptr, &action);
    if ((action.sa_flags & SA_RESETHAND) != 0 && action.sa_handler == SIG_DFL) {
        action.sa_sigaction = wrapper;
        action.sa_flags |= SA_SIGINFO;
        SOFTHCA_NEXT(sigaction)(signal, &action, nullptr);
    }
    return raise_again(signal, *info);
}

void wrap_plain_handler(int signal, siginfo_t* info, void* context) {
    if (defer(signal, info, context, wrap_plain_handler)) return;
    restore_order(signal, info);
    before_handler(signal, info, context);
    plain_handlers[signal].load()(signal);
    after_handler(signal, info, context);
}

void wrap_info_handler(int signal, siginfo_t* info, void* context) {
    if (defer(signal, info, context, wrap_info_handler)) return;
    restore_order(signal, info);
    before_handler(signal, info, context);
    info_handlers[signal].load()(signal, info, context);
    after_handler(signal, info, context);
}

/// The program's handlers for one signal, as they were before a call that may replace them.
class SavedHandlers {
public:
    explicit SavedHandlers(int signal)
        : plain_(plain_handlers[signal]), info_(info_handlers[signal]) {}

    void unwrap(struct sigaction& action) const {
        if (action.sa_sigaction == wrap_info_handler) {
            action.sa_sigaction = info_;
        } else if (action.sa_sigaction == wrap_plain_handler) {
            action.sa_handler = plain_;
            action.sa_flags &= ~SA_SIGINFO;
        } else if (action.sa_sigaction == crash_action().sa_sigaction) {
            action = {};
        }
    }

private:
    sighandler_t plain_;
    InfoHandler info_;
};

/// Puts a wrapper in place of the action's handler. Returns whether it has changed the action.
bool wrap(int signal, struct sigaction& action) {
    if (owner != 0 && owner != getpid()) return false;
    if (action.sa_handler == SIG_DFL && is_watched(signal)) {
        action = crash_action();
        return true;
    }
    if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN ||
        action.sa_sigaction == crash_action().sa_sigaction ||
        action.sa_sigaction == wrap_plain_handler || action.sa_sigaction == wrap_info_handler) {
        return false;
    }
    if ((action.sa_flags & SA_SIGINFO) != 0) {
        info_handlers[signal] = action.sa_sigaction;
        action.sa_sigaction = wrap_info_handler;
    } else {
        plain_handlers[signal] = action.sa_handler;
        action.sa_sigaction = wrap_plain_handler;
        action.sa_flags |= SA_SIGINFO;
    }
    return true;
}

/// libc's older calls each choose their own flags, so the real call is made first, and the handler
/// that it installed is then wrapped.
sighandler_t install_by(sighandler_t (*install)(int, sighandler_t), int signal,
                        sighandler_t handler) {
    if (!is_wrapped(signal)) return install(signal, handler);
    const SavedHandlers before(signal);
    struct sigaction previous {};
    previous.sa_handler = install(signal, handler);
    if (previous.sa_handler == SIG_ERR) return SIG_ERR;
    before.unwrap(previous);
    wrap_present_action(signal);
    return previous.sa_handler;
}

}  // namespace

void wrap_present_action(int signal) {
    struct sigaction action {};
    if (SOFTHCA_NEXT(sigaction)(signal, nullptr, &action) == 0 && wrap(signal, action))
        SOFTHCA_NEXT(sigaction)(signal, &action, nullptr);
}

extern "C" {

int sigaction(int signal, const struct sigaction* action, struct sigaction* previous) noexcept {
    if (!is_wrapped(signal)) return SOFTHCA_NEXT(sigaction)(signal, action, previous);
    const SavedHandlers before(signal);
    struct sigaction wrapped {};
    if (action != nullptr) wrap(signal, wrapped = *action);
    const int result = SOFTHCA_NEXT(sigaction)(signal, action ? &wrapped : nullptr, previous);
    if (result == 0 && previous != nullptr) before.unwrap(*previous);
    return result;
}

sighandler_t signal(int number, sighandler_t handler) noexcept {
    return install_by(SOFTHCA_NEXT(signal), number, handler);
}

sighandler_t sysv_signal(int number, sighandler_t handler) noexcept {
    return install_by(SOFTHCA_NEXT(sysv_signal), number, handler);
}

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
sighandler_t sigset(int number, sighandler_t handler) noexcept {
    return install_by(SOFTHCA_NEXT(sigset), number, handler);
}
#pragma GCC diagnostic pop

int kill(pid_t process, int signal) noexcept {
    before_kill(process, signal);
    return SOFTHCA_NEXT(kill)(process, signal);
}

// Signals are deferred, because the provider's fork handlers hold its locks from before the fork
// until after it.
pid_t fork() noexcept {
    const os::SignalDeferral deferral(&this_thread);
    return SOFTHCA_NEXT(fork)();
}

}  // extern "C"

}  // namespace softhca::shim
