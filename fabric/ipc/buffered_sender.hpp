#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "fabric/ipc/message.hpp"

namespace softhca::fabric {

/// Sends messages in order and never waits: it queues those that do not fit the socket yet.
/// A message for a closed socket is dropped, since whoever reads the socket will see the hang-up.
class BufferedSender {
public:
    template <MessageBody Body>
    void send(int socket, const Body& body) {
        queue_.push_back(DaemonMessage::encode(body));
        if (queue_.size() == 1) flush(socket);
    }

    /// Call it when the socket has room again.
    void flush(int socket) {
        while (!queue_.empty() &&
               os::send_message(socket, queue_.front()) != os::Transfer::would_block) {
            queue_.pop_front();
        }
    }

    void clear() { queue_.clear(); }
    std::size_t size() const { return queue_.size(); }
    bool empty() const { return queue_.empty(); }

private:
    std::deque<std::vector<std::uint8_t>> queue_;
};

}  // namespace softhca::fabric
