// The ways to end a process that skip the handlers of exit().
#include <unistd.h>

#include <cstdlib>

#include "verbs-provider/shim/process_calls/crashes.hpp"
#include "verbs-provider/shim/provider/provider.hpp"
#include "verbs-provider/shim/support/next.hpp"

namespace softhca::shim {
extern "C" {

void _exit(int status) {
    before_exit(status);
    current_hooks().await_delayed_acks();
    SOFTHCA_NEXT(_exit)(status);
    __builtin_unreachable();
}

void _Exit(int status) noexcept {
    _exit(status);
}

}  // extern "C"
}  // namespace softhca::shim
