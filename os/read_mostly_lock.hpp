#pragma once

#include <array>
#include <atomic>
#include <chrono>

namespace softhca::os {

/// A shared mutex whose readers write no common cache line. Writers go first. Not recursive.
class ReadMostlyLock {
public:
    void lock_shared() {
        std::atomic<unsigned>& readers = own_stripe();
        // Pairs with try_lock_for: either we see the writer, or it sees us.
        for (++readers; has_writer_; ++readers) {
            --readers;
            wait_for_writer();
        }
    }
    void unlock_shared() { own_stripe().fetch_sub(1, std::memory_order_release); }

    void lock();
    bool try_lock_for(std::chrono::nanoseconds limit);
    void unlock() { has_writer_.store(false, std::memory_order_release); }

    /// Unlocks in a forked child, where the threads that were waiting to read do not exist.
    void reset();

private:
    struct alignas(128) Stripe {
        std::atomic<unsigned> readers = 0;
    };

    std::atomic<unsigned>& own_stripe() {
        static constinit std::atomic<unsigned> threads = 0;
        static constinit thread_local unsigned thread = 0;
        if (thread == 0) thread = ++threads;
        return stripes_[thread % stripes_.size()].readers;
    }
    [[gnu::cold, gnu::noinline]] void wait_for_writer() const;

    std::atomic<bool> has_writer_ = false;
    std::array<Stripe, 16> stripes_;
};

}  // namespace softhca::os
