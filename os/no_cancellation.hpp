#pragma once

#include <pthread.h>

namespace softhca::os {

/// Defers the cancellation of the calling thread, which would otherwise unwind at a system call.
class NoCancellation {
public:
    NoCancellation() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &saved_); }
    NoCancellation(const NoCancellation&) = delete;
    ~NoCancellation() { pthread_setcancelstate(saved_, nullptr); }

private:
    int saved_ = 0;
};

}  // namespace softhca::os
