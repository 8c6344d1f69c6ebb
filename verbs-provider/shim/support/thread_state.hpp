#pragma once

#include "os/signal_deferral.hpp"

namespace softhca::shim {

/// The provider finds this by its offset from the thread pointer. The signal wrappers read it.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local os::ThreadState this_thread;

}  // namespace softhca::shim
