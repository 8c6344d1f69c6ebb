#pragma once

#include <array>
#include <atomic>

#include "device/memory/pinning/memory_observer.hpp"

// Works out which pages a system call is about to change, and makes it through the provider.
namespace softhca::shim {

/// Null until the provider has been loaded.
inline constinit std::atomic<device::MemoryObserver*> memory_observer = nullptr;
/// The program may open one before the provider has been loaded.
inline constinit std::atomic<bool> has_opened_userfaultfd = false;

using Arguments = std::array<long, 6>;
/// Makes the real call, by whatever way the program asked for it. Returns -1 if it failed.
using RealCall = os::FunctionRef<long()>;

/// `number` and `arguments` say what `call` does. It may be any system call.
long observe_call(long number, const Arguments& arguments, RealCall call);

}  // namespace softhca::shim
