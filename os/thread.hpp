#pragma once

#include <pthread.h>

#include <functional>
#include <optional>
#include <utility>

namespace softhca::os {

/// Puts off the cancellation of the calling thread, which would otherwise unwind at a system call.
class NoCancellation {
public:
    NoCancellation() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &saved_); }
    NoCancellation(const NoCancellation&) = delete;
    ~NoCancellation() { pthread_setcancelstate(saved_, nullptr); }

private:
    int saved_ = 0;
};

/// A thread in someone else's process: it takes none of their signals. Joined on destruction.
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
    std::optional<pthread_t> handle_;
};

}  // namespace softhca::os
