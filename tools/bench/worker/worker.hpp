#pragma once

#include <string_view>

#include "os/descriptor.hpp"

namespace softhca::bench {

inline constexpr std::string_view worker_option = "--worker";

/// Takes a Role from the conductor, and then answers each Job with a Sample. An empty one comes
/// first, once it is ready. If it cannot go on, it says why on standard error and exits.
[[noreturn]] void work(os::Descriptor conductor);

}  // namespace softhca::bench
