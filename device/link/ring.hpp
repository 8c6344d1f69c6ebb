#pragma once

#include <boost/lockfree/spsc_queue.hpp>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

namespace softhca::device {

/// The shared memory that carries frames one way between two processes. A Unix socket passes it to
/// the reader. The socket then serves both ends as a doorbell, and hangs up when either has gone.
///
/// A frame's latency depends on how many cache lines must cross between the cores one after
/// another. So each frame is built in place in the arena, after a prefix with its size, and the
/// queue holds only one token for each line that has been filled. The reader counts the tokens
/// without reading them. It pops them rarely, because a pop writes a cache line that every push
/// reads.
struct Ring {
    static constexpr std::size_t line_size = 64;
    static constexpr std::size_t arena_size = 256 * 1024;
    static constexpr std::size_t arena_lines = arena_size / line_size;

    enum class Token : std::uint8_t {};
    using TokenQueue =
        boost::lockfree::spsc_queue<Token, boost::lockfree::capacity<4 * arena_lines>>;

    /// Starts a line, and precedes each frame. A size of 0 skips to the end of the arena.
    struct Prefix {
        std::uint16_t size;
        std::uint16_t offset;  ///< of the frame, from the prefix

        static constexpr Prefix for_frame(std::size_t size) {
            // This offset puts the payload of a plain IPv4 frame at the start of a line.
            constexpr std::uint16_t aligned_offset = 24;
            return {static_cast<std::uint16_t>(size),
                    size > 1024 ? aligned_offset : std::uint16_t{sizeof(Prefix)}};
        }
        constexpr std::size_t footprint() const {
            return (std::size_t{offset} + size + line_size - 1) / line_size * line_size;
        }
    };

    // Members are two lines apart, because processors fetch lines in pairs.
    alignas(128) TokenQueue filled;
    /// Positions count the bytes of arena that have been used since the ring was made.
    alignas(128) std::atomic<std::uint64_t> released_position = 0;
    /// Set by an end that wants the other to ring its doorbell.
    alignas(128) std::atomic<std::uint32_t> reader_armed = 0;
    std::atomic<std::uint32_t> writer_armed = 0;
    std::uint64_t port_guid = 0;  ///< see Receiver::port_guid
    alignas(128) std::array<std::uint8_t, arena_size> arena;

    std::uint8_t* at(std::uint64_t position) { return &arena[position % arena_size]; }
    static constexpr std::size_t room_before_end(std::uint64_t position) {
        return arena_size - position % arena_size;
    }
};

}  // namespace softhca::device
