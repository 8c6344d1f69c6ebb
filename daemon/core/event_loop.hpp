#pragma once

#include <chrono>
#include <functional>
#include <map>

#include "os/poller.hpp"

namespace softhca::fabric {

/// The daemon's one thread: descriptors and timers.
class EventLoop {
public:
    using Clock = std::chrono::steady_clock;
    using Handler = std::function<void()>;

    /// Calls `ready` while `descriptor` is readable or hung up, and rarely when it is not: its
    /// number may have been another's earlier in the same turn.
    void watch(int descriptor, Handler ready);
    /// Whether its handler is also called while it is writable.
    void watch_for_room(int descriptor, bool is_wanted) { poller_.watch(descriptor, is_wanted); }
    void forget(int descriptor);

    void after(Clock::duration delay, Handler due);

    /// Sleeps until something happens, for `limit` at most, and handles it.
    void turn(Clock::duration limit);

private:
    os::Poller poller_;
    std::map<int, Handler> watched_;
    std::multimap<Clock::time_point, Handler> timers_;
};

}  // namespace softhca::fabric
