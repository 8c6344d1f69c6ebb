#include "device/link/udp/source_ports.hpp"

#include <algorithm>

#include "transport/wire/network_header.hpp"

namespace softhca::device {

void SourcePorts::assign(std::uint16_t port, transport::Time now) {
    Sender& oldest = *std::ranges::min_element(senders_, {}, &Sender::last_use);
    const bool is_vacant = oldest.socket < 0;
    if (!is_vacant && now - oldest.last_use < idle_time) {
        sender_of_port_[port] = static_cast<std::uint8_t>(port % senders_.size() + 1);
        return;
    }
    const auto index = static_cast<std::uint8_t>(&oldest - senders_.data() + 1);
    if (!is_vacant) std::ranges::replace(sender_of_port_, index, no_sender);
    sender_of_port_[port] = index;

    oldest = Sender{.own = open_source_socket(local_, port, roce_socket_)};
    oldest.socket = oldest.own ? oldest.own.get() : roce_socket_;
    oldest.port = oldest.own ? port : transport::roce_port;
}

}  // namespace softhca::device
