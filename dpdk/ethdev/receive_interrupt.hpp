#pragma once

#include <sys/epoll.h>

#include <array>

#include "os/descriptor.hpp"
#include "os/error.hpp"

namespace softhca::dpdk {

/// One descriptor that lasts as long as its port, for those of the drivers, which may be several,
/// and which a reset replaces. They are watched for edges, and so never have to be read.
class ReceiveInterrupt {
public:
    /// -1 until there is a source.
    int descriptor() const { return epoll_.get(); }

    /// The kernel forgets a source once its driver has closed it.
    void add_source(int source) {
        if (!epoll_) {
            epoll_ = os::Descriptor(
                os::check(epoll_create1(EPOLL_CLOEXEC), "cannot create an epoll set"));
        }
        epoll_event edges{EPOLLIN | EPOLLET, {}};
        if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, source, &edges) < 0 && errno != EEXIST)
            os::check(-1, "cannot watch the receive interrupt");
    }

    /// This avoids epoll_wait, which memif.cpp wraps for EAL's interrupt thread.
    void acknowledge() const {
        std::array<epoll_event, 4> events;
        epoll_pwait(epoll_.get(), events.data(), events.size(), 0, nullptr);
    }

private:
    os::Descriptor epoll_;
};

}  // namespace softhca::dpdk
