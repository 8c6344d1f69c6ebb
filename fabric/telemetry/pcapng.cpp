#include "fabric/telemetry/pcapng.hpp"

#include <boost/endian/conversion.hpp>

#include <array>
#include <cstddef>
#include <cstring>
#include <limits>
#include <utility>

#include "fabric/ipc/shared_file.hpp"

namespace softhca::fabric::pcapng {
namespace {

enum class Option : std::uint16_t {
    end = 0,
    comment = 1,
    interface_name = 2,
    packet_flags = 2,
    interface_description = 3,
    application = 4,
    time_resolution = 9,
};

enum class LinkType : std::uint16_t {
    raw_ip = 101,
    erf = 197,  ///< Endace's record format, which is the one that Wireshark reads InfiniBand in
};

class Block {
public:
    explicit Block(BlockType type, std::size_t payload_size = 0) {
        constexpr std::size_t most_around_payload = 64;
        bytes_.reserve(payload_size + most_around_payload);
        add(BlockStart{type});
    }

    template <typename... Fields>
    void add(Fields... fields) {
        (bytes_.append(bytes_of(fields)), ...);
    }
    void add_padded(std::string_view bytes) { bytes_.append(bytes).append(-bytes.size() % 4, 0); }
    void add_option(Option option, std::string_view value) {
        value = value.substr(0, std::numeric_limits<std::uint16_t>::max());
        add(option, static_cast<std::uint16_t>(value.size()));
        add_padded(value);
    }

    std::string finish() {
        add_option(Option::end, "");
        const auto length = static_cast<std::uint32_t>(bytes_.size() + sizeof(std::uint32_t));
        add(length);
        std::memcpy(&bytes_[offsetof(BlockStart, length)], &length, sizeof length);
        return std::move(bytes_);
    }

private:
    std::string bytes_;
};

std::string section_block() {
    constexpr std::uint32_t byte_order_mark = 0x1a2b3c4d;
    constexpr std::array<std::uint16_t, 2> version{1, 0};
    constexpr std::int64_t unknown_length = -1;
    Block block(BlockType::section);
    block.add(byte_order_mark, version, unknown_length);
    block.add_option(Option::application, "softhca");
    return block.finish();
}

std::string interface_block(LinkType type, std::string_view name,
                            std::string_view description = {}) {
    constexpr std::uint16_t reserved = 0;
    constexpr std::uint32_t no_limit_on_length = 0;
    constexpr std::uint8_t decimal_places = 9;
    Block block(BlockType::interface);
    block.add(type, reserved, no_limit_on_length);
    block.add_option(Option::interface_name, name);
    block.add_option(Option::time_resolution, bytes_of(decimal_places));
    if (!description.empty()) block.add_option(Option::interface_description, description);
    return block.finish();
}

/// A frame names its interface by its place among these, which is the value of Interface.
std::string interface_blocks(Contents contents) {
    // The description pads the header to header_size, in place of the second block.
    if (contents == Contents::roce)
        return interface_block(LinkType::raw_ip, "roce",
                               "RoCEv2 frames, without an Ethernet header");
    return (contents == Contents::both ? interface_block(LinkType::raw_ip, "roce")
                                       : interface_block(LinkType::erf, "none")) +
           interface_block(LinkType::erf, "infiniband");
}

/// The stored bytes of a frame, and its original length.
struct Excerpt {
    std::string bytes;
    std::size_t whole_size;
};

/// softhca computes no variant CRC, which ends a frame on a cable, so that is written as zero.
Excerpt erf_record(std::uint64_t nanoseconds, Excerpt frame) {
    constexpr std::size_t vcrc_size = 2;
    constexpr std::uint8_t infiniband = 21;
    constexpr std::uint8_t varying_length = 4;
    constexpr std::uint64_t second = 1'000'000'000;
    if (frame.bytes.size() == frame.whole_size) frame.bytes.append(vcrc_size, 0);
    const std::size_t wire_size = frame.whole_size + vcrc_size;

    std::array<std::uint8_t, 16> start{};
    boost::endian::store_little_u64(
        start.data(), nanoseconds / second << 32 | (nanoseconds % second << 32) / second);
    start[8] = infiniband;
    start[9] = varying_length;
    boost::endian::store_big_u16(&start[10],
                                 static_cast<std::uint16_t>(start.size() + frame.bytes.size()));
    boost::endian::store_big_u16(&start[14], static_cast<std::uint16_t>(wire_size));
    return {std::string(bytes_of(start)) + frame.bytes, start.size() + wire_size};
}

}  // namespace

std::string header(Contents contents) {
    return section_block() + interface_blocks(contents);
}

std::optional<Contents> parse_header(std::string_view bytes) {
    for (const Contents contents : {Contents::roce, Contents::infiniband, Contents::both}) {
        if (bytes == header(contents)) return contents;
    }
    return std::nullopt;
}

std::string packet(Interface interface, std::chrono::system_clock::time_point time,
                   Direction direction, transport::Bytes frame, std::size_t kept,
                   std::string_view comment) {
    const std::uint64_t ticks = std::chrono::nanoseconds(time.time_since_epoch()).count();
    Excerpt excerpt{{reinterpret_cast<const char*>(frame.data()), kept}, frame.size()};
    if (interface == Interface::infiniband) excerpt = erf_record(ticks, std::move(excerpt));
    const std::uint32_t flags = direction == Direction::in ? 1 : 2;
    Block block(BlockType::packet, excerpt.bytes.size() + comment.size());
    block.add(interface, static_cast<std::uint32_t>(ticks >> 32), static_cast<std::uint32_t>(ticks),
              static_cast<std::uint32_t>(excerpt.bytes.size()),
              static_cast<std::uint32_t>(excerpt.whole_size));
    block.add_padded(excerpt.bytes);
    block.add_option(Option::packet_flags, bytes_of(flags));
    if (!comment.empty()) block.add_option(Option::comment, comment);
    return block.finish();
}

}  // namespace softhca::fabric::pcapng
