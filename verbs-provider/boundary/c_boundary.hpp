#pragma once

#include <cerrno>
#include <exception>
#include <string_view>
#include <type_traits>

#include "os/signal_deferral.hpp"
#include "os/thread.hpp"

namespace softhca::provider {

/// Tells the user about the exception being handled, and returns its errno.
int report_failure(std::string_view device, std::string_view call) noexcept;

/// Runs `action` for a C caller: no exception leaves, and inside the thread is not cancelled and
/// runs no signal handler. An action that returns a pointer fails with null, any other with the
/// errno.
template <typename Action>
auto at_edge(std::string_view device, std::string_view call, Action action) noexcept {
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

}  // namespace softhca::provider
