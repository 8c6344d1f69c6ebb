#pragma once

#include <functional>
#include <map>

#include "device/clock.hpp"
#include "os/poller.hpp"

namespace softhca::daemon {

using transport::Duration;
using transport::Time;

/// Runs the handlers of descriptors and timers, on the one thread that serves all clients.
class EventLoop {
public:
    using Handler = std::function<void()>;
    /// The deadline, and a serial number that orders the timers with equal deadlines.
    using TimerId = std::pair<Time, std::uint64_t>;

    explicit EventLoop(device::Clock clock) : clock_(clock) {}

    /// All of the daemon reads the time here. Any thread may call it.
    Time now() const { return clock_.now(); }

    /// Calls `ready` while `descriptor` is readable or hung up. The handler must tolerate a
    /// spurious call, which happens if a descriptor's number is reused within one run_once().
    void watch(int descriptor, Handler ready);
    /// Sets whether the descriptor's handler is also called while it is writable.
    void watch_writable(int descriptor, bool is_wanted) { poller_.watch(descriptor, is_wanted); }
    void forget(int descriptor);

    /// Calls `expired` once. Use a Timer for a deadline that may change.
    TimerId at(Time deadline, Handler expired);
    void after(Duration delay, Handler expired) { at(now() + delay, std::move(expired)); }
    /// Does nothing if the timer has expired already.
    void cancel(TimerId timer) { timers_.erase(timer); }

    /// Sleeps until a descriptor is ready, a timer expires or `limit` has passed, and then runs the
    /// handlers.
    void run_once(Duration limit);

private:
    device::Clock clock_;
    os::Poller poller_;
    std::map<int, Handler> watched_;
    std::map<TimerId, Handler> timers_;
    std::uint64_t last_timer_ = 0;
};

/// A one-shot timer that can be moved, cancelled and set again. Destroying it cancels it.
class Timer {
public:
    Timer(EventLoop& loop, EventLoop::Handler expired)
        : loop_(loop), expired_(std::move(expired)) {}
    Timer(const Timer&) = delete;
    ~Timer() { cancel(); }

    /// Replaces the deadline. transport::never cancels the timer.
    void set(Time deadline);
    /// Like set(), but an earlier deadline stays.
    void set_by(Time deadline) {
        if (deadline < id_.first) set(deadline);
    }
    void set_within(Duration delay) { set_by(loop_.now() + delay); }
    void cancel() { loop_.cancel(std::exchange(id_, {transport::never, 0})); }
    bool is_set() const { return id_.first != transport::never; }

private:
    EventLoop& loop_;
    EventLoop::Handler expired_;
    EventLoop::TimerId id_{transport::never, 0};
};

}  // namespace softhca::daemon
