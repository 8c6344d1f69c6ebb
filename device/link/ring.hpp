#pragma once

#include <boost/lockfree/spsc_queue.hpp>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

namespace softhca::device {

/// The memory that carries frames one way between two processes. A socket beside the ring brings it
/// to the reader, and then serves both ends as doorbell and sign of life.
///
/// What a frame costs is the cache lines that must cross between the cores one after another. So a
/// frame is built in place, behind its own size, and the queue holds only a token for each line of
/// the arena that has been filled. The reader counts the tokens without reading them, and pops them
/// rarely, because a pop writes a line that every push reads.
struct Ring {
    static constexpr std::size_t line_size = 64;
    static constexpr std::size_t arena_size = 256 * 1024;
    static constexpr std::size_t arena_lines = arena_size / line_size;

    enum class Token : std::uint8_t {};

    /// Starts a line, and precedes each frame. A size of 0 stands for the rest of the arena.
    struct Label {
        std::uint16_t size;
        std::uint16_t offset;  ///< of the frame, from the label

        static constexpr Label for_frame(std::size_t size) {
            // This much puts the payload of a plain IPv4 frame at the start of a line.
            constexpr std::uint16_t aligning = 24;
            return {static_cast<std::uint16_t>(size),
                    size > 1024 ? aligning : std::uint16_t{sizeof(Label)}};
        }
        constexpr std::size_t footprint() const {
            return (std::size_t{offset} + size + line_size - 1) / line_size * line_size;
        }
    };

    // Members are two lines apart, because processors fetch lines in pairs.
    alignas(
        128) boost::lockfree::spsc_queue<Token, boost::lockfree::capacity<4 * arena_lines>> filled;
    /// Positions count the bytes of arena that have gone by.
    alignas(128) std::atomic<std::uint64_t> released_position = 0;
    alignas(128) std::atomic<std::uint32_t> reader_wants_bell = 0;
    std::atomic<std::uint32_t> writer_wants_bell = 0;
    std::uint64_t port_guid = 0;  ///< see Receiver::port_guid
    alignas(128) std::array<std::uint8_t, arena_size> arena;

    std::uint8_t* at(std::uint64_t position) { return &arena[position % arena_size]; }
    static constexpr std::size_t room_before_end(std::uint64_t position) {
        return arena_size - position % arena_size;
    }
};

}  // namespace softhca::device
