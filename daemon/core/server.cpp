#include "daemon/core/server.hpp"

#include <sys/resource.h>
#include <sys/socket.h>

namespace softhca::daemon {

using namespace std::chrono_literals;

namespace {

/// The descriptors kept free: four for the current request, and two for the sysfs refresher.
constexpr std::size_t reserved_descriptors = 6;

}  // namespace

os::Transfer send_error(int socket, const os::Error& error) {
    using fabric::protocol::ErrorReply;
    return fabric::DaemonMessage::send(
        socket, ErrorReply{error.code(), decltype(ErrorReply::reason)::of(error.what())});
}

Server::Server(EventLoop& loop, os::Descriptor listener)
    : loop_(loop), listener_(std::move(listener)), spare_(listener_.duplicate()) {
    listen();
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
        // Closing the spare lets the next attempt succeed. If it is closed already, new clients
        // wait until another client has left.
        if (std::exchange(spare_, {})) return;
        loop_.forget(listener_.get());
        loop_.after(100ms, [this] { listen(); });
    }
}

// Linux silently drops a descriptor that comes with a request if the receiver is at its limit. So
// new clients are refused early, which leaves room for the requests of the others.
bool Server::admit(int connection) {
    bool& is_admitted = connections_.at(connection).is_admitted;
    if (is_admitted) return true;
    is_admitted = os::has_room_for_descriptors(reserved_descriptors, listener_);
    if (is_admitted) return true;

    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    send_error(connection,
               os::Error(EMFILE, "the fabric's daemon is at its limit of ", limit.rlim_cur,
                         " descriptors: start the fabric under a higher hard `ulimit -n`"));
    return false;
}

void Server::wait_for_writable(int connection, const fabric::BufferedSender& outbox) {
    constexpr std::size_t max_unread = 1 << 17;
    if (outbox.size() == 1) loop_.watch_writable(connection, true);
    if (outbox.size() == max_unread) shutdown(connection, SHUT_RDWR);  // the next read drops it
}

void Server::flush(int connection) {
    fabric::BufferedSender& outbox = connections_.at(connection).outbox;
    if (outbox.empty()) return;
    outbox.flush(connection);
    if (outbox.empty()) loop_.watch_writable(connection, false);
}

void Server::drain(int connection) {
    // This is more than a socket holds, and bounds the time spent on a client that keeps sending.
    constexpr int max_messages = 4096;
    if (!connections_.contains(connection)) return;
    for (int count = 0; count < max_messages && read(connection);) ++count;
}

bool Server::read(int connection) {
    fabric::DaemonMessage message;
    const os::Transfer outcome = message.receive(connection);
    if (outcome == os::Transfer::would_block) return false;
    if (outcome == os::Transfer::done && dispatch(connection, message)) return true;
    drop(connection);
    return false;
}

bool Server::dispatch(int connection, fabric::DaemonMessage& message) {
    const fabric::MessageHeader& header = message.header();
    if (!header.is_of_this_version() && header.kind != fabric::MessageKind::stop) {
        send_error(connection, os::Error(EPROTO, "the client is of version ", header.version.view(),
                                         ", and the daemon of version ",
                                         fabric::MessageHeader().version.view()));
        return false;
    }
    const auto handler = handlers_.find(header.kind);
    if (handler == handlers_.end()) return false;
    if (header.kind != fabric::MessageKind::stop && !admit(connection)) return false;
    try {
        Caller caller{connection, message.take_attachment()};
        return handler->second(caller, message) == os::Transfer::done;
    } catch (const os::Error& error) {
        return send_error(connection, error) == os::Transfer::done;
    } catch (const std::system_error& error) {
        return send_error(connection, os::Error(error.code().value(), error.what())) ==
               os::Transfer::done;
    }
}

void Server::drop(int connection) {
    for (const auto& handler : close_handlers_) handler(connection);
    loop_.forget(connection);
    connections_.erase(connection);
    if (!spare_) spare_ = listener_.duplicate();
}

}  // namespace softhca::daemon
