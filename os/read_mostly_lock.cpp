#include "os/read_mostly_lock.hpp"

#include "os/spin_lock.hpp"

namespace softhca::os {

void ReadMostlyLock::lock() {
    while (!try_lock_for(std::chrono::seconds(1))) {
    }
}

bool ReadMostlyLock::try_lock_for(std::chrono::nanoseconds limit) {
    const auto start = std::chrono::steady_clock::now();
    Backoff backoff;
    const auto wait = [&] {
        backoff.wait();
        return std::chrono::steady_clock::now() - start < limit;
    };
    while (has_writer_.exchange(true)) {
        if (!wait()) return false;
    }
    for (const Stripe& stripe : stripes_) {
        while (stripe.readers != 0) {
            if (wait()) continue;
            unlock();
            return false;
        }
    }
    return true;
}

void ReadMostlyLock::reset() {
    for (Stripe& stripe : stripes_) stripe.readers = 0;
    unlock();
}

void ReadMostlyLock::wait_for_writer() const {
    for (Backoff backoff; has_writer_.load(std::memory_order_relaxed);) backoff.wait();
}

}  // namespace softhca::os
