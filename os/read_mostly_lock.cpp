#include "os/read_mostly_lock.hpp"

#include <algorithm>

#include "os/spin_lock.hpp"

namespace softhca::os {

void ReadMostlyLock::lock() {
    while (!try_lock_for(std::chrono::seconds(1))) continue;
}

bool ReadMostlyLock::try_lock_for(std::chrono::nanoseconds timeout) {
    const auto start = std::chrono::steady_clock::now();
    Backoff backoff;
    const auto wait = [&] {
        backoff.wait();
        return std::chrono::steady_clock::now() - start < timeout;
    };
    while ((waiters_.fetch_or(writer) & writer) != 0) {
        if (!wait()) return false;
    }
    for (const Stripe& stripe : stripes_) {
        while (stripe.readers != 0) {
            if (wait()) continue;
            waiters_ &= ~writer;
            return false;
        }
    }
    return true;
}

void ReadMostlyLock::wait_for_readers() {
    const auto is_empty = [](const Stripe& stripe) { return stripe.readers == 0; };
    auto* busy = std::ranges::find_if_not(stripes_, is_empty);
    if (busy == stripes_.end()) return;

    // A polling thread leaves the lock too briefly for us to see its stripe empty. So from now on,
    // a reader that enters an empty stripe records the number of the grace period in it.
    const std::uint64_t period = ++latest_period_;
    waiters_ += grace_period;
    for (Backoff backoff; busy != stripes_.end(); ++busy) {
        while (!is_empty(*busy) && busy->passed < period) backoff.wait();
    }
    waiters_ -= grace_period;
}

void ReadMostlyLock::enter_past_waiters(Stripe& stripe) {
    for (Backoff backoff;; ++stripe.readers) {
        const unsigned waiters = waiters_;
        const std::uint64_t period = latest_period_;
        if ((waiters & writer) == 0) {
            if (stripe.readers == 1) stripe.passed = period;
            if (waiters == 0 || stripe.passed >= period) return;
        }
        --stripe.readers;
        do {
            backoff.wait();
        } while ((waiters_.load(std::memory_order_relaxed) & writer) != 0);
    }
}

void ReadMostlyLock::reset() {
    for (Stripe& stripe : stripes_) stripe.readers = 0;
    waiters_ = 0;
}

}  // namespace softhca::os
