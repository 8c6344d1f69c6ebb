#pragma once

#include "fabric/ipc/buffered_sender.hpp"
#include "fabric/ipc/daemon_connection.hpp"
#include "os/poller.hpp"

namespace softhca::device {

/// A connection on which the daemon may speak unasked. Once made, it never waits.
class DaemonLink {
public:
    /// Has `poller` report socket() when it has a message, or room that flush() needs.
    DaemonLink(DaemonConnection attached, os::Poller& poller)
        : connection_(std::move(attached)), poller_(poller) {
        poller_.watch(socket());
    }

    int socket() const { return connection_.socket(); }
    std::size_t backlog() const { return outbox_.size(); }

    template <MessageBody Body>
    void send(const Body& body) {
        outbox_.send(socket(), body);
        if (outbox_.size() == 1) poller_.watch(socket(), true);
    }

    void flush() {
        if (outbox_.empty()) return;
        outbox_.flush(socket());
        if (outbox_.empty()) poller_.watch(socket(), false);
    }

private:
    DaemonConnection connection_;
    os::Poller& poller_;
    Outbox outbox_;
};

}  // namespace softhca::device
