#include "daemon/core/event_loop.hpp"

#include <algorithm>

namespace softhca::daemon {

void EventLoop::watch(int descriptor, Handler ready) {
    poller_.watch(descriptor);
    watched_[descriptor] = std::move(ready);
}

void EventLoop::forget(int descriptor) {
    poller_.forget(descriptor);
    watched_.erase(descriptor);
}

EventLoop::TimerId EventLoop::at(Time deadline, Handler expired) {
    const TimerId timer{std::max(deadline, now()), ++last_timer_};
    timers_.emplace(timer, std::move(expired));
    return timer;
}

void EventLoop::run_once(Duration limit) {
    if (!timers_.empty()) limit = std::min(limit, timers_.begin()->first.first - now());
    poller_.wait(limit, [this](int descriptor) {
        const auto found = watched_.find(descriptor);
        if (found == watched_.end()) return;
        const Handler ready = found->second;  // a copy, since the handler may call forget()
        ready();
    });
    // A timer that one of these handlers sets is due later, so it cannot starve the descriptors.
    const Time start = now();
    while (!timers_.empty() && timers_.begin()->first.first <= start) {
        timers_.extract(timers_.begin()).mapped()();
    }
}

void Timer::set(Time deadline) {
    cancel();
    if (deadline == transport::never) return;
    id_ = loop_.at(deadline, [this] {
        cancel();
        expired_();
    });
}

}  // namespace softhca::daemon
