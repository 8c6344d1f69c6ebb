#include "os/spin_lock.hpp"

#include <sched.h>

#include "os/cpu.hpp"
#include "os/sleep.hpp"

namespace softhca::os {
namespace {

constexpr unsigned spins = 100;
constexpr unsigned yields = 20;

}  // namespace

void Backoff::wait() {
    if (++rounds_ <= spins) {
        relax_cpu();
    } else if (rounds_ <= spins + yields) {
        sched_yield();
    } else {
        sleep_briefly(std::chrono::microseconds(50));
    }
}

void SpinLock::wait_for_lock() {
    waiters_.fetch_add(1, std::memory_order_relaxed);
    Backoff backoff;
    do {
        while (held_.load(std::memory_order_relaxed)) backoff.wait();
    } while (!try_lock());
    waiters_.fetch_sub(1, std::memory_order_relaxed);
}

void SpinLock::wait_for_waiters() const {
    constexpr unsigned sleeps = 4;  // long enough for a sleeping waiter to wake
    Backoff backoff;
    for (unsigned round = 0; round < spins + yields + sleeps; ++round) {
        if (waiters_.load(std::memory_order_relaxed) == 0) return;
        backoff.wait();
    }
}

}  // namespace softhca::os
