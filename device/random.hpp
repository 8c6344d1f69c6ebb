#pragma once

#include <cstdint>
#include <functional>

namespace softhca::device {

/// Where memory keys get their bits. Any thread may call it, and several at once.
using RandomSource = std::function<std::uint32_t()>;

/// The source outside tests: the kernel's random numbers, which it fetches 64 at a time.
std::uint32_t kernel_random();
/// For a forked child, which would otherwise draw the same numbers as its parent.
void discard_random_pool();

}  // namespace softhca::device
