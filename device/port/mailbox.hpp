#pragma once

#include <mutex>
#include <utility>
#include <vector>

#include "os/spin_lock.hpp"
#include "os/waker.hpp"

namespace softhca::device {

/// Carries items from any thread to the one that `alarm` wakes.
template <typename Item>
class Mailbox {
public:
    explicit Mailbox(const os::Alarm& alarm) : alarm_(alarm) {}

    /// Returns false if `limit` items wait already.
    bool post(const Item& item, std::size_t limit = -1) {
        const std::lock_guard lock(lock_);
        if (items_.size() >= limit) return false;
        items_.push_back(item);
        if (items_.size() == 1) alarm_.ring();
        return true;
    }

    std::vector<Item> take_all() {
        const std::lock_guard lock(lock_);
        return std::exchange(items_, {});
    }

private:
    const os::Alarm& alarm_;
    os::SpinLock lock_;
    std::vector<Item> items_;
};

}  // namespace softhca::device
