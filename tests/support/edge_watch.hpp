#pragma once

#include <sys/epoll.h>

#include <chrono>

#include "os/descriptor.hpp"
#include "os/error.hpp"

namespace softhca::tests {

/// Watches a descriptor with EPOLLET.
class EdgeWatch {
public:
    explicit EdgeWatch(int descriptor)
        : epoll_(os::check(epoll_create1(EPOLL_CLOEXEC), "epoll_create1")) {
        epoll_event wanted{.events = EPOLLIN | EPOLLET};
        os::check(epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, descriptor, &wanted), "epoll_ctl");
    }

    /// Whether there has been an edge since the last call. It may wait for one.
    bool has_edge(std::chrono::milliseconds limit = {}) const {
        epoll_event seen{};
        return epoll_wait(epoll_.get(), &seen, 1, static_cast<int>(limit.count())) == 1;
    }

private:
    os::Descriptor epoll_;
};

}  // namespace softhca::tests
