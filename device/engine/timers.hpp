#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <vector>

#include "os/spin_lock.hpp"
#include "transport/time.hpp"

namespace softhca::device {

/// When which QP wants a tick. Nothing is ever cancelled: a QP ignores a tick that it has outgrown.
class Timers {
public:
    struct Entry {
        transport::Time when;
        std::uint32_t qpn;

        bool operator>(const Entry& other) const { return when > other.when; }
    };

    /// With room from the start, so that a process which has run out of memory keeps its timers.
    Timers() { entries_.reserve(4096); }

    transport::Time earliest() const { return earliest_; }

    void add(const Entry& entry) {
        const std::lock_guard lock(lock_);
        if (entries_.size() + 1 >= entries_.capacity()) entries_.reserve(2 * entries_.capacity());
        push(entry);
    }
    /// Cannot fail: add() leaves room for one such entry at a time.
    void add_in_spare_room(const Entry& entry) {
        const std::lock_guard lock(lock_);
        push(entry);
    }

    std::optional<Entry> take_due(transport::Time now) {
        const std::lock_guard lock(lock_);
        if (now < earliest()) return std::nullopt;
        const Entry entry = entries_.front();
        std::ranges::pop_heap(entries_, std::greater<>());
        entries_.pop_back();
        earliest_ = entries_.empty() ? transport::never : entries_.front().when;
        return entry;
    }

private:
    void push(const Entry& entry) {
        entries_.push_back(entry);
        std::ranges::push_heap(entries_, std::greater<>());
        earliest_ = entries_.front().when;
    }

    std::atomic<transport::Time> earliest_ = transport::never;
    os::SpinLock lock_;
    std::vector<Entry> entries_;  ///< a heap
};

}  // namespace softhca::device
