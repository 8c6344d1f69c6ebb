#pragma once

#include <functional>
#include <map>
#include <vector>

#include "device/client/protocol.hpp"
#include "fabric/event_loop.hpp"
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
    void on_close(std::function<void(int connection)> handler);

    void adopt(os::Descriptor connection);
    bool has_clients() const { return !connections_.empty(); }

private:
    using Service = std::function<os::Transfer(Caller&, const device::Message&)>;

    void listen();
    void accept();
    void read(int connection);
    /// Whether the connection may stay.
    bool answer(int connection, device::Message& message);
    void drop(int connection);

    EventLoop& loop_;
    os::Descriptor listener_;
    std::map<int, os::Descriptor> connections_;
    std::map<device::MessageKind, Service> services_;
    std::vector<std::function<void(int)>> close_handlers_;
};

}  // namespace softhca::fabric
