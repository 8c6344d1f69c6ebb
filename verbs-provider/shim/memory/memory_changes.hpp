#pragma once

#include <array>
#include <atomic>

#include "device/memory/pinning/memory_observer.hpp"
#include "os/machine_word.hpp"

// Works out which pages a system call is about to change, and has the provider's MemoryObserver
// make the call.
namespace softhca::shim {

/// Null until the provider has been loaded.
inline constinit std::atomic<device::MemoryObserver*> memory_observer = nullptr;
/// Remembered here, since the program may open a userfaultfd before the provider has been loaded.
inline constinit std::atomic<bool> has_opened_userfaultfd = false;

using Arguments = std::array<long, 6>;
/// Makes the real call, by whatever way the program asked for it. Returns -1 if it failed.
using RealCall = os::FunctionRef<long()>;

/// Returns `call()`. `number` and `arguments` describe it as a system call, which may be any.
long observe_call(long number, const Arguments& arguments, RealCall call);

/// Calls a function of libc that takes the same arguments as the system call `number`.
template <typename Function, typename... Given>
auto observe_as(long number, Function* function, Given... given) {
    const auto call = [&] { return os::to_word(function(given...)); };
    return os::from_word<decltype(function(given...))>(
        observe_call(number, {os::to_word(given)...}, call));
}

}  // namespace softhca::shim
