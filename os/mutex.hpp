#pragma once

#include <mutex>

#include "os/thread_safety.hpp"

// libstdc++'s mutex and guards carry no annotations, so the analysis cannot follow them.
namespace softhca::os {

/// A std::mutex that clang can check.
class CAPABILITY("mutex") Mutex {
public:
    void lock() ACQUIRE() { mutex_.lock(); }
    bool try_lock() TRY_ACQUIRE(true) { return mutex_.try_lock(); }
    void unlock() RELEASE() { mutex_.unlock(); }
    /// For std::condition_variable, which allocates nothing, unlike condition_variable_any.
    std::mutex& native() { return mutex_; }

private:
    std::mutex mutex_;
};

/// Holds a lock until the end of its scope, as std::lock_guard does.
template <typename Lock>
class SCOPED_CAPABILITY LockGuard {
public:
    explicit LockGuard(Lock& lock) ACQUIRE(lock) : guard_(lock) {}
    LockGuard(Lock& lock, std::adopt_lock_t adopt) REQUIRES(lock) : guard_(lock, adopt) {}
    ~LockGuard() RELEASE() = default;

private:
    std::lock_guard<Lock> guard_;
};

/// The same for a lock that is released early, or for a while, as std::unique_lock does.
template <typename Lock>
class SCOPED_CAPABILITY UniqueLock {
public:
    explicit UniqueLock(Lock& lock) ACQUIRE(lock) : guard_(lock) {}
    ~UniqueLock() RELEASE() = default;

    void lock() ACQUIRE() { guard_.lock(); }
    void unlock() RELEASE() { guard_.unlock(); }

private:
    std::unique_lock<Lock> guard_;
};

}  // namespace softhca::os
