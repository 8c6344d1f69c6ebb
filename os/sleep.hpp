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

}  // namespace softhca::os
