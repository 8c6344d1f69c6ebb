#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <queue>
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
    Timers() {
        std::vector<Entry> room;
        room.reserve(4096);
        entries_ = decltype(entries_)(std::greater<>(), std::move(room));
    }

    transport::Time earliest() const { return earliest_; }

    void add(const Entry& entry) {
        const std::lock_guard lock(lock_);
        entries_.push(entry);
        earliest_ = entries_.top().when;
    }

    std::optional<Entry> take_due(transport::Time now) {
        const std::lock_guard lock(lock_);
        if (now < earliest()) return std::nullopt;
        const Entry entry = entries_.top();
        entries_.pop();
        earliest_ = entries_.empty() ? transport::never : entries_.top().when;
        return entry;
    }

private:
    std::atomic<transport::Time> earliest_ = transport::never;
    os::SpinLock lock_;
    std::priority_queue<Entry, std::vector<Entry>, std::greater<>> entries_;
};

}  // namespace softhca::device
