#pragma once

#include <functional>
#include <map>
#include <vector>

#include "daemon/core/event_loop.hpp"
#include "fabric/ipc/buffered_sender.hpp"
#include "fabric/ipc/protocol.hpp"
#include "os/error.hpp"

namespace softhca::fabric {

/// Who sent a request.
struct Caller {
    int connection;  ///< its socket, which names it until on_close
    os::Descriptor attachment;
};

/// Tells a client why it does not get what it asked for.
os::Transfer send_refusal(int socket, const os::Error& error);

/// Owns the clients' connections, and hands each request to the service that registered for it.
/// It never waits for a client: one that talks nonsense, or leaves its answers unread, is dropped.
class Server {
public:
    Server(EventLoop& loop, os::Descriptor listener);

    /// `handler(caller, request)` returns the reply, or refuses by throwing an os::Error.
    template <typename Request, typename Handler>
    void serve(Handler handler) {
        services_[Request::kind] = [handler](Caller& caller, const device::Message& message) {
            const auto request = message.as<Request>();
            if (!request) return os::Transfer::closed;
            const typename Request::Reply reply = handler(caller, *request);
            return device::Message::send(caller.connection, reply);
        };
    }
    /// The same for a message that has no reply: `handler(connection, body)`.
    template <typename Body, typename Handler>
    void hear(Handler handler) {
        services_[Body::kind] = [handler](Caller& caller, const device::Message& message) {
            const auto body = message.as<Body>();
            if (body) handler(caller.connection, *body);
            return body ? os::Transfer::done : os::Transfer::closed;
        };
    }
    /// Sends a message that is no reply, now or once the client has made room for it.
    template <typename Body>
    void send(int connection, const Body& body) {
        device::Outbox& outbox = connections_.at(connection).outbox;
        outbox.send(connection, body);
        if (!outbox.empty()) await_room(connection, outbox);
    }
    /// The same for one that may be lost, and is if the client has fallen far behind.
    template <typename Body>
    void offer(int connection, const Body& body) {
        if (!is_far_behind(connection)) send(connection, body);
    }
    bool is_far_behind(int connection) const {
        return connections_.at(connection).outbox.size() >= 4096;
    }
    /// Handles what that client has sent so far, and its hang-up. Not for use within a handler.
    void catch_up(int connection);
    void on_close(std::function<void(int connection)> handler);

    void adopt(os::Descriptor connection);
    bool has_clients() const { return !connections_.empty(); }

private:
    using Service = std::function<os::Transfer(Caller&, const device::Message&)>;

    struct Connection {
        os::Descriptor socket;
        device::Outbox outbox;
        bool is_admitted = false;
    };

    void listen();
    void accept();
    /// Refuses a newcomer if descriptors are running out. Returns whether it may stay.
    bool admit(int connection);
    void await_room(int connection, const device::Outbox& outbox);
    void flush(int connection);
    /// Whether there was a message, and the connection has stayed.
    bool read(int connection);
    /// Whether the connection may stay.
    bool answer(int connection, device::Message& message);
    void drop(int connection);

    EventLoop& loop_;
    os::Descriptor listener_;
    os::Descriptor spare_;  ///< given up at the limit, to accept a newcomer and tell it so
    std::map<int, Connection> connections_;
    std::map<device::MessageKind, Service> services_;
    std::vector<std::function<void(int)>> close_handlers_;
};

}  // namespace softhca::fabric
