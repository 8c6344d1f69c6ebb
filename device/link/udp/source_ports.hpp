#pragma once

#include <array>
#include <chrono>
#include <cstdint>

#include "device/link/udp/sockets.hpp"
#include "transport/time.hpp"

namespace softhca::device {

/// A bounded set of sockets that give flows their UDP source ports. A flow that cannot have its
/// own port shares another. It changes sockets only after a pause, so its frames keep their order.
class SourcePorts {
public:
    struct Sender {
        int socket = -1;  ///< `own`, or the socket of port 4791 if that could not be opened
        std::uint16_t port = 0;
        std::uint64_t full_in_flush = 0;  ///< the last flush in which it had no room
        transport::Time last_use;
        os::Descriptor own;
    };

    SourcePorts(const LocalAddress& local, int roce_socket)
        : local_(local), roce_socket_(roce_socket) {}

    Sender& sender_for(std::uint16_t port, transport::Time now) {
        if (sender_of_port_[port] == no_sender) assign(port, now);
        Sender& sender = senders_[sender_of_port_[port] - 1];
        sender.last_use = now;
        return sender;
    }

private:
    static constexpr std::uint8_t no_sender = 0;
    static constexpr std::chrono::seconds idle_time{1};

    void assign(std::uint16_t port, transport::Time now);

    LocalAddress local_;
    int roce_socket_;
    std::array<Sender, 64> senders_;
    /// For each port, its sender's index plus one.
    std::array<std::uint8_t, 1 << 16> sender_of_port_{};
};

}  // namespace softhca::device
