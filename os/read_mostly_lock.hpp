#pragma once

#include <array>
#include <atomic>
#include <chrono>

#include "os/cpu.hpp"
#include "os/thread_safety.hpp"

namespace softhca::os {

/// A readers-writer lock whose readers do not write to a common cache line: each thread counts
/// itself in one of several stripes. A waiting writer keeps new readers out, so a thread must not
/// take the lock twice, even shared.
class CAPABILITY("mutex") ReadMostlyLock {
public:
    void lock_shared() ACQUIRE_SHARED() {
        Stripe& stripe = own_stripe();
        // Pairs with try_lock_for and wait_for_readers: either we see them, or they see us.
        ++stripe.readers;
        if (waiters_ != 0) [[unlikely]]
            enter_past_waiters(stripe);
    }
    void unlock_shared() RELEASE_SHARED() {
        own_stripe().readers.fetch_sub(1, std::memory_order_release);
    }

    void lock() ACQUIRE();
    bool try_lock_for(std::chrono::nanoseconds timeout) TRY_ACQUIRE(true);
    void unlock() RELEASE() { waiters_ &= ~writer; }

    /// Waits until every thread that holds the lock shared now has released it, like a grace period
    /// of RCU. The caller may then free what it had unpublished before the call.
    ///
    /// New readers go ahead meanwhile, except one that shares its stripe with an old reader. That
    /// one waits for the old reader, since a stripe cannot tell them apart.
    void wait_for_readers() EXCLUDES(this);

    /// Unlocks in a forked child, where the threads that were waiting do not exist.
    void reset() RELEASE();

private:
    static constexpr unsigned stripe_bits = 5;
    // `waiters_` holds `writer` if there is one, plus `grace_period` for each wait_for_readers().
    static constexpr unsigned writer = 1;
    static constexpr unsigned grace_period = 2;

    struct alignas(128) Stripe {
        std::atomic<unsigned> readers = 0;
        /// The stripe has no reader left that entered before the grace period with this number.
        std::atomic<std::uint64_t> passed = 0;
    };

    Stripe& own_stripe() {
        constexpr std::uint64_t golden_ratio = 0x9e3779b97f4a7c15;
        return stripes_[thread_identity() * golden_ratio >> (64 - stripe_bits)];
    }
    [[gnu::cold, gnu::noinline]] void enter_past_waiters(Stripe& stripe);

    std::atomic<unsigned> waiters_ = 0;
    std::atomic<std::uint64_t> latest_period_ = 0;
    std::array<Stripe, 1 << stripe_bits> stripes_;
};

}  // namespace softhca::os
