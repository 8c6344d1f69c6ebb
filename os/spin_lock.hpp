#pragma once

#include <atomic>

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
        for (Backoff backoff; !try_lock();) {
            while (held_.load(std::memory_order_relaxed)) backoff.wait();
        }
    }
    void unlock() { held_.store(false, std::memory_order_release); }

private:
    std::atomic<bool> held_ = false;
};

}  // namespace softhca::os
