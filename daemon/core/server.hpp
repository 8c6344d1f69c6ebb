#pragma once

#include <functional>
#include <map>
#include <vector>

#include "daemon/core/event_loop.hpp"
#include "fabric/ipc/buffered_sender.hpp"
#include "fabric/ipc/protocol.hpp"
#include "os/error.hpp"

namespace softhca::daemon {

/// The sender of a request, and the descriptor that came with the request.
struct Caller {
    int connection;  ///< its socket, which identifies it until on_close
    os::Descriptor attachment;
};

/// Tells a client why its request has failed.
os::Transfer send_error(int socket, const os::Error& error);

/// Owns the clients' connections, and hands each message to the handler for its type. It never
/// waits for a client, and drops one that sends a malformed message or leaves replies unread.
class Server {
public:
    Server(EventLoop& loop, os::Descriptor listener);

    /// `handler(caller, request)` returns the reply, or refuses by throwing an os::Error.
    template <typename Request, typename Handler>
    void on_request(Handler handler) {
        handlers_[Request::kind] = [handler](Caller& caller, const fabric::DaemonMessage& message) {
            const auto request = message.as<Request>();
            if (!request) return os::Transfer::closed;
            const typename Request::Reply reply = handler(caller, *request);
            return fabric::DaemonMessage::send(caller.connection, reply);
        };
    }
    /// Like on_request, for a message that has no reply: `handler(connection, body)`.
    template <typename Body, typename Handler>
    void on_message(Handler handler) {
        handlers_[Body::kind] = [handler](Caller& caller, const fabric::DaemonMessage& message) {
            const auto body = message.as<Body>();
            if (body) handler(caller.connection, *body);
            return body ? os::Transfer::done : os::Transfer::closed;
        };
    }
    /// Sends a message that is not a reply. It is queued while the client's socket is full.
    template <typename Body>
    void send(int connection, const Body& body) {
        fabric::BufferedSender& outbox = connections_.at(connection).outbox;
        outbox.send(connection, body);
        if (!outbox.empty()) wait_for_writable(connection, outbox);
    }
    /// Like send, but drops the message if the client is backlogged.
    template <typename Body>
    void send_or_drop(int connection, const Body& body) {
        if (!is_backlogged(connection)) send(connection, body);
    }
    bool is_backlogged(int connection) const {
        return connections_.at(connection).outbox.size() >= 4096;
    }
    /// Handles all that the client has sent so far, including a hang-up. No handler may call this.
    void drain(int connection);
    void on_close(std::function<void(int connection)> handler) {
        close_handlers_.push_back(std::move(handler));
    }

    void adopt(os::Descriptor connection);
    bool has_clients() const { return !connections_.empty(); }

private:
    using MessageHandler = std::function<os::Transfer(Caller&, const fabric::DaemonMessage&)>;

    struct Connection {
        os::Descriptor socket;
        fabric::BufferedSender outbox;
        bool is_admitted = false;
    };

    void listen();
    void accept();
    /// Refuses a new client if descriptors are running out. Returns whether it may stay.
    bool admit(int connection);
    void wait_for_writable(int connection, const fabric::BufferedSender& outbox);
    void flush(int connection);
    /// Returns whether there was a message, and the connection is still open.
    bool read(int connection);
    /// Returns false if the connection is to be dropped.
    bool dispatch(int connection, fabric::DaemonMessage& message);
    void drop(int connection);

    EventLoop& loop_;
    os::Descriptor listener_;
    os::Descriptor spare_;  ///< closed at the limit, to accept a client and tell it why
    std::map<int, Connection> connections_;
    std::map<fabric::MessageKind, MessageHandler> handlers_;
    std::vector<std::function<void(int)>> close_handlers_;
};

}  // namespace softhca::daemon
