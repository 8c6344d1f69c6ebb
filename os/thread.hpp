#pragma once

#include <pthread.h>
#include <semaphore.h>

#include <functional>
#include <optional>
#include <utility>

#include "os/no_cancellation.hpp"

namespace softhca::os {

/// Removes the calling thread from glibc's count of threads, so that the process exits when the
/// program's own last thread ends. Call it once. Returns whether that thread has already ended.
bool uncount_this_thread();

/// A thread of ours in the program's process. It receives none of the program's signals, and does
/// not keep the process alive after the program's last thread. The destructor joins it.
class Thread {
public:
    Thread(const char* name, std::function<void()> body);
    Thread(const Thread&) = delete;
    ~Thread();

    /// For a thread that ends by itself, and that nobody will join.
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
