#pragma once

#include <functional>
#include <optional>

#include "fabric/ipc/buffered_sender.hpp"
#include "fabric/ipc/daemon_connection.hpp"
#include "os/poller.hpp"

namespace softhca::fabric {

/// A running fabric, held by descriptors, which still work after chroot or a change of user.
struct OpenFabric {
    FabricFolder folder;
    QpDirectory directory = QpDirectory::open_in(folder.state());
};

/// A lasting connection to the daemon, which survives the daemon's death. Every part of a process
/// that keeps state in the daemon has one: the engine, each network port, rdma_cm and each umad
/// file.
///
/// To reconnect, it starts a new daemon if none runs, and repeats its owner's handshake, which
/// tells that daemon what the last one knew. It is for one thread at a time. Destruction only
/// closes descriptors, so a forked child may destroy its copy.
class DaemonClient {
public:
    /// Makes the first calls on each new connection. It is run again if the daemon hangs up.
    using Handshake = std::function<void(DaemonConnection&)>;

    /// Connects to the fabric that the settings name, and makes its folder if need be. A `folder`
    /// that is already open is used instead, unless it has been removed.
    DaemonClient(const Settings& settings, Handshake handshake,
                 std::optional<FabricFolder> folder = {});
    /// Does not connect yet.
    DaemonClient(OpenFabric opened, Handshake handshake)
        : handshake_(std::move(handshake)), fabric_(std::move(opened)) {}

    /// Never changes, so any thread may use it.
    const OpenFabric& fabric() const { return fabric_; }
    /// -1 while it is disconnected.
    int socket() const { return connection_.socket(); }

    /// Connects, unless the daemon is still there. Throws ENODEV if the fabric was taken down.
    void connect();
    void disconnect();

    /// Waits for the reply. If the daemon dies first, the request goes to the next one.
    template <typename Request>
    typename Request::Reply call(const Request& request, int attachment = -1) {
        return with_retries([&] {
            connect();
            return connection_.call(request, attachment);
        });
    }

    // The rest is for a connection on which the daemon also sends unasked. None of it waits.

    /// Until it is disconnected, `poller` reports socket() whenever receive() has work to do.
    void watch(os::Poller& poller);
    /// Queues the message if the socket is full, and drops it while disconnected.
    template <MessageBody Body>
    void send(const Body& body) {
        if (socket() < 0) return;
        sender_.send(socket(), body);
        if (backlog() == 1 && poller_ != nullptr) poller_->watch(socket(), true);
    }
    std::size_t backlog() const { return sender_.size(); }
    /// Sends what is queued, and takes the next message. It disconnects if the daemon has hung up.
    os::Transfer receive(DaemonMessage& message);

private:
    void open(const FabricFolder& folder);

    Handshake handshake_;
    /// Closes after `fabric_`, so the daemon finds a member's liveness lock already released.
    DaemonConnection connection_;
    OpenFabric fabric_;
    BufferedSender sender_;
    os::Poller* poller_ = nullptr;
};

}  // namespace softhca::fabric
