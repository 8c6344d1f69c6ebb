#pragma once

#include <pthread.h>
#include <semaphore.h>

#include <functional>
#include <optional>
#include <utility>

#include "os/no_cancellation.hpp"

namespace softhca::os {

/// Moves the calling thread, which is one of ours, to another CPU of those that it may use.
/// Returns false if there is none.
bool leave_this_cpu();

/// For a thread of ours, once: the process then exits when the program's own last thread ends.
/// Returns whether none of those is left.
bool uncount_this_thread();

/// A thread in someone else's process: it takes none of their signals, and does not keep the
/// process alive when their last thread has ended. Joined on destruction.
class Thread {
public:
    Thread(const char* name, std::function<void()> body);
    Thread(const Thread&) = delete;
    ~Thread();

    /// For a thread that ends by itself, with nobody at hand to join it.
    void detach() { pthread_detach(*std::exchange(handle_, std::nullopt)); }
    /// For a forked child, which has this object but not the thread.
    void disown() { handle_.reset(); }

private:
    std::function<void()> body_;
    sem_t started_{};
    bool is_process_exiting_;
    bool has_memory_ = false;
    std::optional<pthread_t> handle_;
};

}  // namespace softhca::os
