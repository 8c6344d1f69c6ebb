#pragma once

#include <chrono>
#include <mutex>

#include "os/read_mostly_lock.hpp"
#include "os/thread_safety.hpp"

namespace softhca::device {

/// Keeps the objects that the data path uses from changing under it. The data path holds the lock
/// shared, and whoever adds or removes such an object holds it exclusively. Memory keys
/// are the exception: see KeyTable. docs/architecture.md gives the lock order.
using ObjectLock = os::ReadMostlyLock;

/// The name of the object lock in annotations, as in `REQUIRES_SHARED(the_object_lock)`.
///
/// Code reaches the lock through several references, and clang cannot tell that they are the same.
/// The guards below therefore acquire this one name, which does not exist at run time.
extern ObjectLock the_object_lock;

/// Holds the object lock shared. A function that is handed the guard may release it for a while.
class SCOPED_CAPABILITY SharedObjectLock {
public:
    explicit SharedObjectLock(ObjectLock& held) ACQUIRE_SHARED(the_object_lock) : lock_(held) {
        lock();
    }
    SharedObjectLock(const SharedObjectLock&) = delete;
    [[gnu::always_inline]] ~SharedObjectLock() RELEASE() NO_THREAD_SAFETY_ANALYSIS {
        if (is_held_) lock_.unlock_shared();
    }

    // Not analysed, since these are where the name stands in for the real lock.
    void lock() ACQUIRE_SHARED(the_object_lock) NO_THREAD_SAFETY_ANALYSIS {
        lock_.lock_shared();
        is_held_ = true;
    }
    void unlock() RELEASE_SHARED(the_object_lock) NO_THREAD_SAFETY_ANALYSIS {
        lock_.unlock_shared();
        is_held_ = false;
    }

private:
    ObjectLock& lock_;
    bool is_held_ = false;
};

/// Holds the object lock exclusively, which stops all traffic of the process.
class SCOPED_CAPABILITY ExclusiveObjectLock : public std::unique_lock<ObjectLock> {
public:
    explicit ExclusiveObjectLock(ObjectLock& held) ACQUIRE(the_object_lock) : unique_lock(held) {}
    ExclusiveObjectLock(ObjectLock& held, std::defer_lock_t defer) EXCLUDES(the_object_lock)
        : unique_lock(held, defer) {}
    ~ExclusiveObjectLock() RELEASE() = default;

    // Not analysed, since these are where the name stands in for the real lock.
    void lock() ACQUIRE(the_object_lock) NO_THREAD_SAFETY_ANALYSIS { unique_lock::lock(); }
    void unlock() RELEASE(the_object_lock) NO_THREAD_SAFETY_ANALYSIS { unique_lock::unlock(); }
    bool try_lock_for(std::chrono::nanoseconds timeout) TRY_ACQUIRE(true, the_object_lock) {
        return unique_lock::try_lock_for(timeout);
    }
};

}  // namespace softhca::device
