#pragma once

#include "os/mutex.hpp"
#include "os/spin_lock.hpp"

namespace softhca::provider::strict {

/// Runs `action` under the mutex, unless that stays locked for long. This is for a check that can
/// be left out, in a place where the holder may be waiting for the caller.
template <typename Action>
void try_with_lock(os::Mutex& mutex, Action action) NO_THREAD_SAFETY_ANALYSIS {
    os::Backoff backoff;
    for (int tries = 0; !mutex.try_lock(); backoff.wait()) {
        if (++tries == 1000) return;
    }
    const os::LockGuard lock(mutex, std::adopt_lock);
    action();
}

}  // namespace softhca::provider::strict
