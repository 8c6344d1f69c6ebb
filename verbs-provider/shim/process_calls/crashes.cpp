#include "verbs-provider/shim/process_calls/crashes.hpp"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csetjmp>
#include <cstdlib>
#include <ctime>

#include "verbs-provider/shim/process_calls/call_stack.hpp"
#include "verbs-provider/shim/process_calls/signals.hpp"
#include "verbs-provider/shim/support/errors.hpp"
#include "verbs-provider/shim/support/next.hpp"

namespace softhca::shim {
namespace {

using End = fabric::LoggedStack::End;

constinit bool catches_crashes = false;

struct Fault {
    static Fault of(int signal, const siginfo_t* info, const void* context) {
        const bool is_access = (signal == SIGSEGV || signal == SIGBUS) && info->si_code > 0 &&
                               info->si_code != SI_KERNEL;
        return {signal, is_access, is_access ? reinterpret_cast<std::uintptr_t>(info->si_addr) : 0,
                interrupted_instruction(context)};
    }

    int signal = 0;
    bool has_address = false;
    std::uintptr_t address = 0;
    std::uintptr_t instruction = 0;
};

/// The last one whose handler has not returned. The handler may have left by longjmp, so only the
/// stack tells whether it still runs.
[[gnu::tls_model("initial-exec")]] constinit thread_local Fault handled_fault;
/// Set while this thread unwinds its stack.
[[gnu::tls_model("initial-exec")]] constinit thread_local sigjmp_buf* unwinding = nullptr;

bool is_in_handler(const CallStack& stack) {
    return handled_fault.signal != 0 &&
           stack.passes_through(handled_fault.instruction, handled_fault.instruction);
}

/// The code of one of libc's functions.
class LibcFunction {
public:
    LibcFunction() = default;
    explicit LibcFunction(const char* name) {
        Dl_info found{};
        void* symbol = nullptr;
        dladdr1(find_in_libc(name), &found, &symbol, RTLD_DL_SYMENT);
        if (symbol == nullptr) return;
        first_ = reinterpret_cast<std::uintptr_t>(found.dli_saddr);
        last_ = first_ + static_cast<const ElfW(Sym)*>(symbol)->st_size;
    }

    bool is_in(const CallStack& stack) const { return stack.passes_through(first_ + 1, last_); }

private:
    std::uintptr_t first_ = 0;
    std::uintptr_t last_ = 0;
};

constinit LibcFunction libc_abort;
constinit LibcFunction libc_exit;
/// The unwinder cannot get from here to exit(), since the code between has no unwind tables.
constinit LibcFunction libc_finalize;

/// The unwinder faults on a damaged stack, and may wait for a lock that is never released. A timer
/// turns the second case into the first, and the handlers of faults jump back here.
void capture_safely(CallStack& stack) {
    sigevent event{};
    event.sigev_notify = SIGEV_THREAD_ID;
    event.sigev_signo = SIGSEGV;
    event._sigev_un._tid = gettid();
    constexpr itimerspec limit{.it_interval = {}, .it_value = {.tv_sec = 2, .tv_nsec = 0}};
    int timer = -1;
    SOFTHCA_NEXT(syscall)(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer);
    SOFTHCA_NEXT(syscall)(SYS_timer_settime, timer, 0, &limit, nullptr);

    sigset_t faults;
    sigset_t mask;
    sigemptyset(&faults);
    sigaddset(&faults, SIGSEGV);
    sigaddset(&faults, SIGBUS);
    pthread_sigmask(SIG_UNBLOCK, &faults, &mask);
    if (sigjmp_buf way_back; sigsetjmp(way_back, 0) == 0) {
        unwinding = &way_back;
        stack.capture();
    }
    unwinding = nullptr;
    SOFTHCA_NEXT(syscall)(SYS_timer_delete, timer);
    pthread_sigmask(SIG_SETMASK, &mask, nullptr);
}

CallStack present_stack() {
    CallStack stack;
    capture_safely(stack);
    return stack;
}

/// If the program's handler of an earlier fault is running, that fault is the crash.
void log_crash(End end, Fault fault, CallStack stack) {
    // A number and not a flag, since a child of vfork shares it.
    static constinit std::atomic<pid_t> logged_process = 0;
    if (logged_process == getpid()) return;
    if (is_in_handler(stack)) fault = handled_fault;
    stack.start_at(fault.instruction);
    stack.log(fabric::TestLog::Kind::crash, {.end = end,
                                             .signal = fault.signal,
                                             .has_address = fault.has_address ? 1U : 0U,
                                             .address = fault.address});
    logged_process = getpid();
}

void log_and_die(int signal, siginfo_t* info, void* context) {
    if (unwinding != nullptr) siglongjmp(*unwinding, 1);
    log_crash(End::by_signal, Fault::of(signal, info, context), present_stack());
    const struct sigaction by_default {};
    SOFTHCA_NEXT(sigaction)(signal, &by_default, nullptr);
    // The signal is blocked until this handler returns, so a core file shows the fault itself.
    if (SOFTHCA_NEXT(syscall)(SYS_rt_tgsigqueueinfo, getpid(), gettid(), signal, info) != 0)
        raise(signal);
}

/// A sanitizer ends the process without a signal. LeakSanitizer does so inside exit(), and a leak
/// is no crash.
void log_sanitizer_death() {
    const CallStack stack = present_stack();
    if (!libc_exit.is_in(stack) && !libc_finalize.is_in(stack))
        log_crash(End::by_sanitizer, {}, stack);
}

/// Gives the main thread room for the handler after its stack has overflowed.
void provide_signal_stack() {
    static constinit std::array<char, std::size_t{128} * 1024> room{};
    stack_t stack{};
    if (sigaltstack(nullptr, &stack) != 0 || (stack.ss_flags & SS_DISABLE) == 0) return;
    stack = {.ss_sp = room.data(), .ss_flags = 0, .ss_size = room.size()};
    sigaltstack(&stack, nullptr);
}

[[gnu::constructor]] void start_catching_crashes() {
    const char* wanted = std::getenv(fabric::catch_crashes_variable);
    if (wanted == nullptr || std::string_view(wanted) != "1") return;
    const KeepErrno keep_errno;
    if (!CallStack::prepare()) return;
    libc_abort = LibcFunction("abort");
    libc_exit = LibcFunction("exit");
    libc_finalize = LibcFunction("__cxa_finalize");
    provide_signal_stack();
    catches_crashes = true;
    for (const int signal : fabric::crash_signals) wrap_present_action(signal);
    on_exit([](int status, void*) { before_exit(status); }, nullptr);
    if (void* set_callback = dlsym(RTLD_DEFAULT, "__sanitizer_set_death_callback"))
        reinterpret_cast<void (*)(void (*)())>(set_callback)(log_sanitizer_death);
    dlerror();  // or the program would find our failed look-up
}

}  // namespace

bool is_watched(int signal) {
    return catches_crashes && std::ranges::count(fabric::crash_signals, signal) != 0;
}

struct sigaction crash_action() {
    struct sigaction action {};
    action.sa_sigaction = log_and_die;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigfillset(&action.sa_mask);
    return action;
}

void before_handler(int signal, const siginfo_t* info, const void* context) {
    if (!is_watched(signal) || info == nullptr || context == nullptr) return;
    if (unwinding != nullptr) siglongjmp(*unwinding, 1);
    const KeepErrno keep_errno;
    handled_fault = Fault::of(signal, info, context);
    wrap_present_action(signal);  // SA_RESETHAND may have put SIG_DFL back
}

// When the handler returns, abort() restores SIG_DFL by a call that cannot be interposed.
void after_handler(int signal, const siginfo_t* info, const void* context) {
    if (!is_watched(signal) || info == nullptr || context == nullptr) return;
    handled_fault = {};
    if (signal != SIGABRT) return;
    const KeepErrno keep_errno;
    if (const CallStack stack = present_stack(); libc_abort.is_in(stack))
        log_crash(End::by_signal, Fault::of(signal, info, context), stack);
}

// A handler often ends with this call. Another thread may take the signal, and its stack would say
// nothing about the crash.
void before_kill(pid_t process, int signal) {
    if (!is_watched(signal) || process != getpid()) return;
    const KeepErrno keep_errno;
    struct sigaction action {};
    if (SOFTHCA_NEXT(sigaction)(signal, nullptr, &action) == 0 &&
        action.sa_sigaction == log_and_die)
        log_crash(End::by_signal, {.signal = signal}, present_stack());
}

void before_exit(int status) {
    if (status == EXIT_SUCCESS || handled_fault.signal == 0) return;
    if (const CallStack stack = present_stack(); is_in_handler(stack))
        log_crash(End::by_exit_from_handler, handled_fault, stack);
}

}  // namespace softhca::shim
