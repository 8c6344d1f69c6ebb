#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "fabric/ipc/message.hpp"

namespace softhca::device {

/// Sends messages in order without ever waiting: it keeps those that do not fit the socket yet.
/// What is sent to a closed socket is lost; the socket's reader learns of the hang-up.
class Outbox {
public:
    template <MessageBody Body>
    void send(int socket, const Body& body) {
        waiting_.push_back(Message::encode(body));
        if (waiting_.size() == 1) flush(socket);
    }

    /// For when the socket has room again.
    void flush(int socket) {
        while (!waiting_.empty() &&
               os::send_message(socket, waiting_.front()) != os::Transfer::would_block) {
            waiting_.pop_front();
        }
    }

    std::size_t size() const { return waiting_.size(); }
    bool empty() const { return waiting_.empty(); }

private:
    std::deque<std::vector<std::uint8_t>> waiting_;
};

}  // namespace softhca::device
