#pragma once

#include <atomic>
#include <cstdint>

#include "os/mutex.hpp"

namespace softhca::os {

/// Spins at first, then yields, then sleeps, since the awaited thread may need this core. It is no
/// cancellation point.
class Backoff {
public:
    [[gnu::noinline]] void wait();

private:
    unsigned rounds_ = 0;
};

/// A lock for short sections of the data path. It takes half the atomic operations of a mutex.
class CAPABILITY("mutex") SpinLock {
public:
    bool try_lock() TRY_ACQUIRE(true) { return !held_.exchange(true, std::memory_order_acquire); }
    void lock() ACQUIRE() {
        if (!try_lock()) [[unlikely]]
            wait_for_lock();
    }
    void unlock() RELEASE() { held_.store(false, std::memory_order_release); }

    /// Gives waiting threads a moment to take it. A thread that locks it again as soon as it has
    /// unlocked it would otherwise starve them.
    void let_waiters_pass() const {
        if (waiters_.load(std::memory_order_relaxed) != 0) [[unlikely]]
            wait_for_waiters();
    }

private:
    [[gnu::noinline]] void wait_for_lock() ACQUIRE();
    [[gnu::noinline]] void wait_for_waiters() const;

    std::atomic<bool> held_ = false;
    std::atomic<std::uint8_t> waiters_ = 0;
};

}  // namespace softhca::os
