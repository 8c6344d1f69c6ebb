#pragma once

#include <array>
#include <chrono>
#include <cstdint>

#include "device/link/udp/local_address.hpp"
#include "os/descriptor.hpp"
#include "transport/time.hpp"

namespace softhca::device {

/// A bounded set of sockets that give flows their UDP source ports. A flow that cannot have its
/// own port shares another. It changes sockets only after a pause, so its frames keep their order.
class SourcePorts {
public:
    struct Sender {
        int socket = -1;  ///< `own`, or else that of port 4791
        std::uint16_t port = 0;
        bool can_segment = true;
        std::uint64_t full_in_round = 0;  ///< the last flush in which it had no room
        transport::Time last_use;
        os::Descriptor own;
    };

    SourcePorts(const LocalAddress& local, int roce_socket)
        : local_(local), roce_socket_(roce_socket) {}

    Sender& sender_for(std::uint16_t port, transport::Time now) {
        if (places_[port] == nowhere) assign(port, now);
        Sender& sender = senders_[places_[port] - 1];
        sender.last_use = now;
        return sender;
    }

private:
    static constexpr std::uint8_t nowhere = 0;
    static constexpr std::chrono::seconds idle_time{1};

    void assign(std::uint16_t port, transport::Time now);

    LocalAddress local_;
    int roce_socket_;
    std::array<Sender, 64> senders_;
    std::array<std::uint8_t, 1 << 16> places_{};  ///< for each port, its sender's index plus one
};

}  // namespace softhca::device
