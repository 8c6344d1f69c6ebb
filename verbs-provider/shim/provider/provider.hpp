#pragma once

#include <ifaddrs.h>
#include <rdma/ib_user_ioctl_verbs.h>

#include "verbs-provider/boundary/hooks.hpp"
#include "verbs-provider/shim/support/errors.hpp"
#include "verbs-provider/shim/support/thread_state.hpp"

// Loads libsofthca-verbs.so on first use, and calls its hooks.
namespace softhca::shim {

/// Whether this thread is running a hook. The shim then redirects none of its calls.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local bool inside_provider = false;

/// The provider's hooks if it has been loaded, and otherwise hooks that fail or do nothing.
const ProviderHooks& current_hooks();
/// The same, after an attempt to load the provider. A failure is reported once.
const ProviderHooks& load_hooks();

/// Calls a hook with signals deferred and cancellation disabled, and leaves errno alone.
template <auto hooks = load_hooks, typename Hook, typename... Arguments>
auto call_provider(Hook ProviderHooks::*hook, Arguments&&... arguments) {
    struct Scope {
        Scope() { inside_provider = true; }
        ~Scope() { inside_provider = false; }
        os::SignalDeferral deferral{&this_thread};
        KeepErrno keep_errno;
        NoCancellation no_cancellation;
    };
    const Scope scope;
    return (hooks().*hook)(arguments...);
}

}  // namespace softhca::shim
