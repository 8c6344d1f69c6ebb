#pragma once

#include <string_view>

#include "os/descriptor.hpp"

namespace softhca::bench {

inline constexpr std::string_view worker_option = "--worker";

/// Receives a WorkerConfig from the runner, sends an empty Sample once it is ready, and then
/// answers each Job with a Sample. If it cannot go on, it says why on standard error and exits.
[[noreturn]] void run_worker(os::Descriptor runner);

}  // namespace softhca::bench
