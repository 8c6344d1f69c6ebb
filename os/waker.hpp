#pragma once

#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>

#include "os/error.hpp"
#include "os/poller.hpp"

namespace softhca::os {

/// Lets any thread wake the one that waits on a poller.
class Waker {
public:
    explicit Waker(Poller& poller)
        : event_(check(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot create an eventfd")) {
        poller.watch(event_.get());
    }

    int descriptor() const { return event_.get(); }

    void wake() const {
        const std::uint64_t one = 1;
        syscall(SYS_write, event_.get(), &one, sizeof one);  // write() is a cancellation point
    }
    void clear() const {
        eventfd_t count = 0;
        eventfd_read(event_.get(), &count);
    }

private:
    Descriptor event_;
};

}  // namespace softhca::os
