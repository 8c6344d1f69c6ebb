#pragma once

#include <cstdint>
#include <random>
#include <string_view>
#include <vector>

#include "transport/wire/frame.hpp"

namespace softhca::transport {

/// Sized exactly, so that a sanitizer sees any access past the end.
using Buffer = std::vector<std::uint8_t>;

inline Buffer to_buffer(Bytes bytes) {
    return {bytes.begin(), bytes.end()};
}

/// The same bytes on every run.
inline Buffer noise(std::size_t size) {
    std::mt19937 random(1);
    Buffer bytes(size);
    for (auto& byte : bytes) byte = static_cast<std::uint8_t>(random());
    return bytes;
}

inline IpAddress ip(std::string_view text) {
    return IpAddress::parse(text).value_or(IpAddress{});
}

inline Buffer build_frame(const NetworkHeader& network, const Packet& packet, Bytes payload = {},
                          IcrcRule rule = IcrcRule::required) {
    const Route route(network);
    Buffer bytes(frame_size(route, packet, payload.size()), 0xee);
    FrameWriter writer(bytes.data(), route, packet, payload.size(), rule);
    writer.append(payload);
    writer.finish();
    return bytes;
}

inline ParseResult result_of_parsing(const Buffer& bytes) {
    Frame frame;
    return parse_frame(bytes, frame);
}

}  // namespace softhca::transport
