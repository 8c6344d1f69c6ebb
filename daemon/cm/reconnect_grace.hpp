#pragma once

#include <vector>

#include "daemon/core/event_loop.hpp"

namespace softhca::daemon::cm {

/// The time after a daemon's start in which the rdma_cm clients of its dead predecessor reconnect.
/// Until they have, their ports would seem free and their listeners absent, so requests wait.
/// The file `cm-clients` tells each daemon how many clients to expect.
class ReconnectGrace {
public:
    /// `after_action` is called after each action that had to wait.
    ReconnectGrace(EventLoop& loop, const os::Descriptor& folder, EventLoop::Handler after_action);

    /// Runs `action` as soon as all clients are back or the time is up, which may be at once.
    void defer(int connection, EventLoop::Handler action);
    /// Discards the waiting actions of a client that has gone.
    void cancel(int connection);

    void count_reconnected() { set_missing(missing_ - 1); }
    /// Stores the number of clients for the next daemon.
    void set_present(std::size_t clients);

private:
    void set_missing(std::uint32_t clients);

    os::Descriptor file_;
    EventLoop::Handler after_action_;
    std::vector<std::pair<int, EventLoop::Handler>> deferred_;
    std::uint32_t missing_ = 0;
    std::uint32_t present_ = 0;
};

}  // namespace softhca::daemon::cm
