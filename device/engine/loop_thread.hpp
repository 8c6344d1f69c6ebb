#pragma once

#include <atomic>
#include <optional>

#include "os/thread.hpp"
#include "os/waker.hpp"
#include "transport/time.hpp"

namespace softhca::device {

/// The time-out for an os::Poller that is to wait until `deadline`.
inline std::optional<transport::Duration> timeout_until(transport::Time deadline,
                                                        transport::Time now) {
    if (deadline == transport::never) return std::nullopt;
    return std::max(deadline, now) - now;
}

/// A thread that calls one function again and again until it is stopped.
class LoopThread {
public:
    /// Waits on the poller until the deadline at most, does the due work, and returns the next one.
    using Step = std::function<transport::Time(transport::Time)>;

    explicit LoopThread(os::Poller& poller) : waker_(poller) {}

    void start(const char* name, const Step& step);
    bool has_started() const { return thread_.has_value(); }
    /// Returns false if it was not running.
    bool stop();
    /// For a forked child, which has this object but not the thread.
    void disown();
    /// Ends the thread's wait. The step has to clear it.
    const os::Waker& waker() const { return waker_; }

private:
    os::Waker waker_;
    std::atomic<bool> is_stopping_ = false;
    std::optional<os::Thread> thread_;
};

}  // namespace softhca::device
