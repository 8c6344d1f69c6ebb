#pragma once

#include <atomic>
#include <cstdint>

namespace softhca::os {

/// Waits ever more politely, since whoever we wait for may need this core. No cancellation point.
class Backoff {
public:
    [[gnu::noinline]] void wait();

private:
    unsigned rounds_ = 0;
};

/// For short stretches of the data path, where it costs half the atomic operations of a mutex.
class SpinLock {
public:
    bool try_lock() { return !held_.exchange(true, std::memory_order_acquire); }
    void lock() {
        if (!try_lock()) [[unlikely]]
            wait_for_lock();
    }
    void unlock() { held_.store(false, std::memory_order_release); }

    /// Gives waiting threads a moment to take it. A thread that locks it again as soon as it has
    /// unlocked it would otherwise starve them.
    void let_waiters_pass() const {
        if (waiters_.load(std::memory_order_relaxed) != 0) [[unlikely]]
            wait_for_waiters();
    }

private:
    [[gnu::noinline]] void wait_for_lock();
    [[gnu::noinline]] void wait_for_waiters() const;

    std::atomic<bool> held_ = false;
    std::atomic<std::uint8_t> waiters_ = 0;
};

}  // namespace softhca::os
