#pragma once

#include <cerrno>
#include <exception>
#include <string_view>
#include <type_traits>

#include "os/no_cancellation.hpp"
#include "os/signal_deferral.hpp"

namespace softhca::provider {

/// Tells the user about the exception being handled, and returns its errno.
int report_failure(std::string_view device, std::string_view call) noexcept;

/// Runs `action` for a C caller. No exception escapes, and meanwhile the thread is not cancelled
/// and runs no signal handler. On failure it sets errno, and returns null if the action returns a
/// pointer, or else the errno.
template <typename Action>
auto at_c_boundary(std::string_view device, std::string_view call, Action action) noexcept {
    using Result = std::invoke_result_t<Action>;
    const os::SignalDeferral deferral;
    const os::NoCancellation no_cancellation;
    try {
        if constexpr (std::is_void_v<Result>) {
            action();
            return 0;
        } else {
            return action();
        }
    } catch (const std::exception&) {
        errno = report_failure(device, call);
        if constexpr (std::is_pointer_v<Result>) {
            return Result{};
        } else {
            return errno;
        }
    }
}

/// The same for an action that stands in for a system call. Returns its result, or minus the errno.
template <typename Action>
auto as_system_call(std::string_view call, Action action) noexcept {
    std::invoke_result_t<Action> result = 0;
    const int error = at_c_boundary("softhca", call, [&] { result = action(); });
    return error != 0 ? -error : result;
}

}  // namespace softhca::provider
