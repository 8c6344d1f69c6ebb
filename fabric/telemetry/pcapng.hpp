#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "fabric/config/fault.hpp"
#include "transport/wire/bytes.hpp"

// The blocks of a capture file, in this machine's byte order.
namespace softhca::fabric::pcapng {

/// A frame's link layer, as the index of its interface block.
enum class Interface : std::uint32_t { roce, infiniband };

/// The link layers that a header declares. libpcap, and so tcpdump, refuses a file whose
/// interfaces have different link types, even if one of them has no frame.
enum class Contents { roce, infiniband, both };

constexpr Contents only(Interface interface) {
    return interface == Interface::roce ? Contents::roce : Contents::infiniband;
}

enum class BlockType : std::uint32_t { interface = 1, packet = 6, section = 0x0a0d0d0a };

/// How each block begins. It ends with its length once more.
struct BlockStart {
    BlockType type{};
    std::uint32_t length = 0;

    bool is_plausible() const { return length >= sizeof *this + sizeof length && length % 4 == 0; }
};

struct PacketStart {
    BlockStart block;
    Interface interface {};
};

/// All headers have this size, so that one can be written over another.
inline constexpr std::size_t header_size = 132;

/// The section block and the interface blocks that a capture begins with.
std::string header(Contents contents);
/// Empty unless `bytes` is a header.
std::optional<Contents> parse_header(std::string_view bytes);

/// A packet block with the first `kept` bytes of the frame, and its whole length.
std::string packet(Interface interface, std::chrono::system_clock::time_point time,
                   Direction direction, transport::Bytes frame, std::size_t kept,
                   std::string_view comment);

}  // namespace softhca::fabric::pcapng
