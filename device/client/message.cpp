#include "device/client/message.hpp"

#include <algorithm>
#include <array>
#include <memory>

namespace softhca::device {

std::vector<std::uint8_t> Message::encode(MessageKind kind, std::span<const std::uint8_t> body) {
    const MessageHeader header{.kind = kind};
    std::vector<std::uint8_t> bytes(sizeof header + body.size());
    std::memcpy(bytes.data(), &header, sizeof header);
    std::ranges::copy(body, bytes.begin() + sizeof header);
    return bytes;
}

os::Transfer Message::receive(int socket) {
    constexpr std::size_t largest_message = 32 * 1024;
    const auto storage =
        std::make_unique_for_overwrite<std::array<std::uint8_t, largest_message>>();
    const std::span<std::uint8_t> bytes = *storage;
    os::Received received = os::receive_message(socket, bytes);
    if (received.outcome != os::Transfer::done) return received.outcome;
    if (received.size < sizeof header_ || received.size > bytes.size()) return os::Transfer::closed;

    std::memcpy(&header_, bytes.data(), sizeof header_);
    if (header_.magic != MessageHeader::softhca_magic) return os::Transfer::closed;
    body_.assign(bytes.data() + sizeof header_, bytes.data() + received.size);
    attachment_ = std::move(received.attachment);
    return os::Transfer::done;
}

}  // namespace softhca::device
