#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>

#include "os/descriptor.hpp"

namespace softhca::os {

/// Sleeps on a set of descriptors. Any thread may change the set while one waits.
class Poller {
public:
    Poller();

    /// Reports `descriptor` while it is readable or hung up, and if asked, while it is writable.
    void watch(int descriptor, bool for_writing = false);
    /// Reports it once, when it is readable, and then not until this is called again.
    void watch_once(int descriptor);
    /// Reports it once, when its peer has hung up, and not for what arrives before.
    void watch_for_hang_up(int descriptor);
    void forget(int descriptor);

    /// Waits until something is ready or `limit` has passed, and calls `ready` for each descriptor.
    void wait(std::optional<std::chrono::nanoseconds> limit, const std::function<void(int)>& ready);

private:
    void set(int descriptor, std::uint32_t events);

    Descriptor epoll_;
};

/// Polls without waiting, and is no cancellation point. Negative descriptors are ignored.
bool is_any_readable(std::span<const int> descriptors);

}  // namespace softhca::os
