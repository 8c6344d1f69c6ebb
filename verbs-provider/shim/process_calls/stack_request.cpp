// Under `softhca test --timeout`, a thread logs its stack when the command signals it.
#include <csignal>
#include <cstdlib>
#include <ctime>

#include "verbs-provider/shim/process_calls/call_stack.hpp"
#include "verbs-provider/shim/support/errors.hpp"
#include "verbs-provider/shim/support/next.hpp"

namespace softhca::shim {
namespace {

void log_own_stack(int /*signal*/, siginfo_t* /*info*/, void* context) {
    const KeepErrno keep_errno;
    const NoCancellation no_cancellation;
    CallStack stack;
    stack.capture();
    stack.start_at(interrupted_instruction(context));
    stack.log(fabric::TestLog::Kind::stack, {});
    // The interrupted call may fail with EINTR. Let the other threads log before that changes them.
    constexpr timespec pause{.tv_sec = 0, .tv_nsec = 50'000'000};
    nanosleep(&pause, nullptr);
}

// The handler is not wrapped, so that it also runs while the thread is inside the provider.
[[gnu::constructor]] void start_answering_stack_requests() {
    const KeepErrno keep_errno;
    if (std::getenv(fabric::timed_test_variable) == nullptr || !CallStack::prepare()) return;
    struct sigaction action {};
    if (SOFTHCA_NEXT(sigaction)(fabric::stack_request_signal(), nullptr, &action) != 0 ||
        action.sa_handler != SIG_DFL)
        return;
    action.sa_sigaction = log_own_stack;
    action.sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK;
    sigfillset(&action.sa_mask);
    SOFTHCA_NEXT(sigaction)(fabric::stack_request_signal(), &action, nullptr);
}

}  // namespace
}  // namespace softhca::shim
