#pragma once

#include <chrono>
#include <ctime>

#include "os/direct_syscall.hpp"

namespace softhca::os {

/// Sleeps for under a second. Unlike nanosleep(), it is no cancellation point.
inline void sleep_briefly(std::chrono::nanoseconds length) {
    const timespec span{0, length.count()};
    direct_syscall(SYS_nanosleep, &span, 0);
}

/// Waits for another thread or process to make `is_done()` true, and asks at every `interval`.
/// Returns false if `timeout` passes first.
bool poll_until(auto is_done, std::chrono::nanoseconds interval, std::chrono::nanoseconds timeout) {
    const auto deadline = std::chrono::steady_clock::now() + timeout;
    while (!is_done()) {
        if (std::chrono::steady_clock::now() >= deadline) return false;
        sleep_briefly(interval);
    }
    return true;
}

}  // namespace softhca::os
