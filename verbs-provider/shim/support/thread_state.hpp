#pragma once

#include "os/signal_deferral.hpp"

namespace softhca::shim {

[[gnu::tls_model("initial-exec")]] inline constinit thread_local os::ThreadState this_thread;

}  // namespace softhca::shim
