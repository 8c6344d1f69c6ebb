#include "fabric/ipc/message.hpp"

namespace softhca::fabric {

void DaemonMessage::reserve() {
    if (!bytes_) bytes_ = std::make_unique_for_overwrite<Bytes>();
}

os::Transfer DaemonMessage::receive(int socket) {
    reserve();
    const std::span<std::uint8_t> bytes = *bytes_;
    os::Received received = os::receive_message(socket, bytes);
    if (received.outcome != os::Transfer::done) return received.outcome;
    if (received.size < sizeof header_ || received.size > bytes.size()) return os::Transfer::closed;

    std::memcpy(&header_, bytes.data(), sizeof header_);
    if (header_.magic != MessageHeader::softhca_magic) return os::Transfer::closed;
    body_size_ = received.size - sizeof header_;
    attachment_ = std::move(received.attachment);
    return os::Transfer::done;
}

}  // namespace softhca::fabric
