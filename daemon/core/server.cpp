#include "daemon/core/server.hpp"

#include <sys/resource.h>
#include <sys/socket.h>

namespace softhca::fabric {

using namespace std::chrono_literals;

namespace {

/// Kept free: four for the request in hand, and two for the thread that refreshes the sysfs trees.
constexpr std::size_t reserved_descriptors = 6;

}  // namespace

os::Transfer send_refusal(int socket, const os::Error& error) {
    using device::protocol::Refusal;
    return device::Message::send(
        socket, Refusal{error.code(), decltype(Refusal::reason)::of(error.what())});
}

Server::Server(EventLoop& loop, os::Descriptor listener)
    : loop_(loop), listener_(std::move(listener)), spare_(listener_.duplicate()) {
    listen();
}

void Server::on_close(std::function<void(int)> handler) {
    close_handlers_.push_back(std::move(handler));
}

void Server::adopt(os::Descriptor connection) {
    const int number = connection.get();
    loop_.watch(number, [this, number] {
        flush(number);
        read(number);
    });
    connections_[number].socket = std::move(connection);
}

void Server::listen() {
    loop_.watch(listener_.get(), [this] { accept(); });
}

void Server::accept() {
    try {
        if (os::Descriptor connection = os::accept_from(listener_)) adopt(std::move(connection));
    } catch (const os::Error&) {  // out of descriptors
        // The next turn accepts. Without the spare, newcomers wait until somebody has left.
        if (std::exchange(spare_, {})) return;
        loop_.forget(listener_.get());
        loop_.after(100ms, [this] { listen(); });
    }
}

// Linux silently drops the descriptor that a request carries if we have no room for it. So some
// room stays free for the clients that we have.
bool Server::admit(int connection) {
    bool& is_admitted = connections_.at(connection).is_admitted;
    if (is_admitted) return true;
    is_admitted = os::has_room_for_descriptors(reserved_descriptors, listener_);
    if (is_admitted) return true;

    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    send_refusal(connection,
                 os::Error(EMFILE, "the fabric's daemon is at its limit of ", limit.rlim_cur,
                           " descriptors: start the fabric under a higher hard `ulimit -n`"));
    return false;
}

void Server::await_room(int connection, const device::Outbox& outbox) {
    constexpr std::size_t most_unread = 1 << 17;
    if (outbox.size() == 1) loop_.watch_for_room(connection, true);
    if (outbox.size() == most_unread) shutdown(connection, SHUT_RDWR);  // dropped at its next turn
}

void Server::flush(int connection) {
    device::Outbox& outbox = connections_.at(connection).outbox;
    if (outbox.empty()) return;
    outbox.flush(connection);
    if (outbox.empty()) loop_.watch_for_room(connection, false);
}

void Server::catch_up(int connection) {
    // More than a socket holds, and yet an end to a client that never stops talking.
    constexpr int most_messages = 4096;
    if (!connections_.contains(connection)) return;
    for (int count = 0; count < most_messages && read(connection);) ++count;
}

bool Server::read(int connection) {
    device::Message message;
    const os::Transfer outcome = message.receive(connection);
    if (outcome == os::Transfer::would_block) return false;
    if (outcome == os::Transfer::done && answer(connection, message)) return true;
    drop(connection);
    return false;
}

bool Server::answer(int connection, device::Message& message) {
    const device::MessageHeader& header = message.header();
    if (!header.is_of_this_version() && header.kind != device::MessageKind::stop) {
        send_refusal(connection, os::Error(EPROTO, "the client is of version ",
                                           header.version.view(), ", and the daemon of version ",
                                           device::MessageHeader().version.view()));
        return false;
    }
    const auto service = services_.find(header.kind);
    if (service == services_.end()) return false;
    if (header.kind != device::MessageKind::stop && !admit(connection)) return false;
    try {
        Caller caller{connection, message.take_attachment()};
        return service->second(caller, message) == os::Transfer::done;
    } catch (const os::Error& error) {
        return send_refusal(connection, error) == os::Transfer::done;
    } catch (const std::system_error& error) {
        return send_refusal(connection, os::Error(error.code().value(), error.what())) ==
               os::Transfer::done;
    }
}

void Server::drop(int connection) {
    for (const auto& handler : close_handlers_) handler(connection);
    loop_.forget(connection);
    connections_.erase(connection);
    if (!spare_) spare_ = listener_.duplicate();
}

}  // namespace softhca::fabric
