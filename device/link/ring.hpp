#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "transport/wire/frame.hpp"

namespace softhca::device {

/// The shared memory that carries frames one way between two processes. A Unix socket passes it to
/// the reader. The socket then serves both ends as a doorbell, and hangs up when either has gone.
///
/// A frame's latency depends on how many cache lines must cross between the cores one after
/// another. So each frame is built in place in the arena, after a prefix with its size, and each
/// end publishes nothing but its position.
struct Ring {
    static constexpr std::size_t line_size = 64;
    static constexpr std::size_t arena_size = 256 * 1024;
    /// Both ends hand a long burst over in parts of about this size, so that they work in parallel.
    static constexpr std::size_t part_size = 16 * 1024;

    /// A frame's size. It starts a line.
    using Prefix = std::uint32_t;
    static constexpr std::size_t max_short_frame = 1024;

    /// From the prefix to the frame. A long frame's offset puts the payload of a plain IPv4 frame
    /// at the start of a line.
    static constexpr std::size_t offset_for(std::size_t size) {
        if (size <= max_short_frame) [[likely]]
            return sizeof(Prefix);
        return 24;
    }
    static constexpr std::size_t footprint_of(std::size_t size) {
        return (offset_for(size) + size + line_size - 1) / line_size * line_size;
    }

    // Positions count the bytes of arena that have been used since the ring was made. Members are
    // two lines apart, because processors fetch lines in pairs.
    alignas(128) std::atomic<std::uint64_t> filled_position = 0;
    alignas(128) std::atomic<std::uint64_t> released_position = 0;
    /// Set by an end that wants the other to ring its doorbell.
    alignas(128) std::atomic<std::uint32_t> reader_armed = 0;
    std::atomic<std::uint32_t> writer_armed = 0;
    std::uint64_t port_guid = 0;  ///< see Receiver::port_guid
    /// A frame that starts near the end of the arena runs on into the spare bytes behind it. The
    /// positions that it would have had at the arena's start stay unused.
    alignas(128) std::array<std::uint8_t, arena_size + transport::max_frame_size> arena;

    std::uint8_t* at(std::uint64_t position) { return &arena[position % arena_size]; }
};

}  // namespace softhca::device
