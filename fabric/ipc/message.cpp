#include "fabric/ipc/message.hpp"

#include <algorithm>

namespace softhca::device {

std::vector<std::uint8_t> Message::encode(MessageKind kind, std::span<const std::uint8_t> body) {
    const MessageHeader header{.kind = kind};
    std::vector<std::uint8_t> bytes(sizeof header + body.size());
    std::memcpy(bytes.data(), &header, sizeof header);
    std::ranges::copy(body, bytes.begin() + sizeof header);
    return bytes;
}

void Message::reserve() {
    if (!bytes_) bytes_ = std::make_unique_for_overwrite<Bytes>();
}

os::Transfer Message::receive(int socket) {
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

}  // namespace softhca::device
