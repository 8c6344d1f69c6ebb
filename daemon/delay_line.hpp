#pragma once

#include <algorithm>
#include <functional>
#include <map>

#include "daemon/core/event_loop.hpp"
#include "daemon/router/program_filter.hpp"

namespace softhca::fabric {

/// Sends frames on as their passage says: not at all, once or twice, and now or when they are due.
template <typename Item>
class DelayLine {
public:
    /// `after_release` follows the frames that a timer has sent on.
    DelayLine(
        EventLoop& loop, std::function<void(Item)> go_on,
        std::function<void()> after_release = [] {})
        : loop_(loop), go_on_(std::move(go_on)), after_release_(std::move(after_release)) {}

    bool empty() const { return held_.empty(); }

    void pass(const Passage& passage, Item item) {
        if (passage.copies == 2) pass_one(passage.due, item);
        if (passage.copies != 0) pass_one(passage.due, std::move(item));
    }

private:
    static constexpr std::size_t most_held = 65536;

    void pass_one(transport::Time due, Item item) {
        const auto now = EventLoop::Clock::now();
        // Even one that is not held goes behind those whose timer is about to fire.
        if (due <= now && (held_.empty() || held_.begin()->first > now))
            return go_on_(std::move(item));
        if (held_.size() == most_held) return;
        held_.emplace(std::max(due, now), std::move(item));
        loop_.after(std::max(due, now) - now, [this] { release(); });
    }

    void release() {
        while (!held_.empty() && held_.begin()->first <= EventLoop::Clock::now()) {
            go_on_(std::move(held_.extract(held_.begin()).mapped()));
        }
        after_release_();
    }

    EventLoop& loop_;
    std::function<void(Item)> go_on_;
    std::function<void()> after_release_;
    std::multimap<transport::Time, Item> held_;
};

}  // namespace softhca::fabric
