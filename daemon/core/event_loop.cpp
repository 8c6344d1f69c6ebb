#include "daemon/core/event_loop.hpp"

#include <algorithm>

namespace softhca::fabric {

void EventLoop::watch(int descriptor, Handler ready) {
    poller_.watch(descriptor);
    watched_[descriptor] = std::move(ready);
}

void EventLoop::forget(int descriptor) {
    poller_.forget(descriptor);
    watched_.erase(descriptor);
}

void EventLoop::after(Clock::duration delay, Handler due) {
    timers_.emplace(Clock::now() + delay, std::move(due));
}

void EventLoop::turn(Clock::duration limit) {
    if (!timers_.empty()) limit = std::min(limit, timers_.begin()->first - Clock::now());
    poller_.wait(limit, [this](int descriptor) {
        const auto found = watched_.find(descriptor);
        if (found == watched_.end()) return;
        const Handler ready = found->second;  // a copy, since it may forget itself
        ready();
    });
    const auto now = Clock::now();
    while (!timers_.empty() && timers_.begin()->first <= now) {
        timers_.extract(timers_.begin()).mapped()();
    }
}

}  // namespace softhca::fabric
