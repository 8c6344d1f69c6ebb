#pragma once

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <type_traits>
#include <utility>

#include "os/error.hpp"
#include "os/unix_socket.hpp"

namespace softhca::bench {

inline std::array<os::Descriptor, 2> socket_pair() {
    std::array<int, 2> ends{};
    os::check(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data()),
              "cannot create sockets");
    return {os::Descriptor(ends[0]), os::Descriptor(ends[1])};
}

struct PeerClosed : std::runtime_error {
    PeerClosed() : std::runtime_error("the other process has gone") {}
};

/// Carries plain structures between two of the benchmark's processes.
class Channel {
public:
    explicit Channel(os::Descriptor socket) : socket_(std::move(socket)) {}

    int descriptor() const { return socket_.get(); }

    /// If the other end has gone, the next receive() says so.
    template <typename Message>
    void send(const Message& message, int attachment = -1) const {
        static_assert(std::is_trivially_copyable_v<Message>);
        os::send_message(descriptor(),
                         {reinterpret_cast<const std::uint8_t*>(&message), sizeof message},
                         attachment);
    }

    template <typename Message>
    Message receive() const {
        Message message{};
        await({reinterpret_cast<std::uint8_t*>(&message), sizeof message});
        return message;
    }

    /// Sends our message, and waits for the other end's.
    template <typename Message>
    Message exchange(const Message& ours) const {
        send(ours);
        return receive<Message>();
    }

    void send_descriptor(const os::Descriptor& ours) const { send(true, ours.get()); }

    os::Descriptor receive_descriptor() const {
        std::array<std::uint8_t, 1> byte{};
        return await(byte).attachment;
    }

    os::Descriptor exchange_descriptor(const os::Descriptor& ours) const {
        send_descriptor(ours);
        return receive_descriptor();
    }

    /// Returns once the other end has got here too.
    void barrier() const { exchange(true); }

private:
    os::Received await(std::span<std::uint8_t> buffer) const {
        for (pollfd readable{descriptor(), POLLIN, 0};;) {
            poll(&readable, 1, -1);
            os::Received received = os::receive_message(descriptor(), buffer);
            if (received.outcome == os::Transfer::done) return received;
            if (received.outcome == os::Transfer::closed) throw PeerClosed();
        }
    }

    os::Descriptor socket_;
};

}  // namespace softhca::bench
