#pragma once

#include <boost/lockfree/spsc_queue.hpp>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

namespace softhca::device {

/// The memory that carries frames one way between two processes. Frames lie one after another in
/// the arena, each on a cache line of its own, and never across its end. A socket beside the ring
/// brings it to the reader, and then serves both ends as doorbell and sign of life.
struct Ring {
    static constexpr std::size_t arena_size = 256 * 1024;
    static constexpr std::size_t frame_alignment = 64;

    /// Positions count the bytes of arena that have gone by.
    struct Slot {
        std::uint32_t position;  ///< its low bits
        std::uint32_t size;
    };

    static constexpr std::size_t footprint(std::size_t frame_size) {
        return (frame_size + frame_alignment - 1) / frame_alignment * frame_alignment;
    }

    // The queue has room for an arena full of the smallest frames, so only the arena fills up.
    // Members are two cache lines apart, because processors fetch lines in pairs.
    alignas(128) boost::lockfree::spsc_queue<
        Slot, boost::lockfree::capacity<arena_size / frame_alignment>> slots;
    alignas(128) std::atomic<std::uint64_t> released_position = 0;
    alignas(128) std::atomic<std::uint32_t> reader_wants_bell = 0;
    std::atomic<std::uint32_t> writer_wants_bell = 0;
    alignas(128) std::array<std::uint8_t, arena_size> arena;
};

}  // namespace softhca::device
