#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "os/address_range.hpp"

namespace softhca::device {

/// A counting filter that tells, without a lock, that a range holds no registered memory. It spares
/// nearly every free() and munmap() a look at the pin table. It has false positives, but no false
/// negatives.
///
/// Only the holder of the pin table's lock changes it. It starts as zeros, so only the parts in use
/// take memory.
class PageFilter {
public:
    /// A block of this size reaches no further than the granule after the one that it starts in.
    static constexpr std::size_t small_block = 4096;

    /// Whether free() can simply pass the block on to libc. Every call of free() runs this.
    bool can_ignore(os::AddressRange block) const {
        if (block.size() > largest_ignored_.load(std::memory_order_relaxed)) [[unlikely]]
            return false;
        if (count_at(block.start) == 0) [[likely]]
            return true;
        return is_exempt(block);
    }

    /// For a block that free() cannot ignore: whether it must call MemoryObserver::free. If not, it
    /// only has to check whether the heap shrinks.
    bool must_tell_of(os::AddressRange block) const {
        if (largest_ignored_.load(std::memory_order_relaxed) == 0) return true;
        const bool is_near =
            block.size() <= small_block ? count_at(block.start) != 0 : may_overlap(block);
        return is_near && !is_exempt(block);
    }

    bool may_overlap(os::AddressRange range) const {
        const std::size_t count = std::min(granules_in(range), counts_.size());
        for (std::size_t i = 0; i < count; ++i) {
            if (count_at(range.start + i * granule) != 0) return true;
        }
        return false;
    }

    // A segment also counts in the granule before it, so a small block needs only one look.
    void insert(os::AddressRange place) { add(with_granule_before(place), 1); }
    void erase(os::AddressRange place) { add(with_granule_before(place), -1); }
    /// Counts the split of a segment at a page boundary.
    void split_at(std::uintptr_t address) { add({address - granule, address}, 1); }

    /// Sets the largest block that can_ignore() accepts. With 0, free() reports every block.
    void ignore_up_to(std::size_t size) { largest_ignored_ = size; }

    /// Whether some registered block has been freed, so that any heap's shrinking may matter.
    bool watches_heaps() const {
        return largest_ignored_.load(std::memory_order_relaxed) < small_block;
    }

    /// Pins with a greater serial have been made since this call.
    std::uint64_t last_serial() const { return last_serial_; }
    std::uint64_t next_serial() { return ++last_serial_; }

    // A small block often shares a page with a region. Once the table has found that freeing it
    // changes nothing, it is exempt until more memory is registered.

    bool is_exempt(os::AddressRange block) const {
        return slot_of(block).load(std::memory_order_relaxed) == key_of(block);
    }

    void exempt(os::AddressRange block) {
        if (block.size() <= small_block) slot_of(block).store(key_of(block));
    }

    /// Ends the exemptions of all blocks that may overlap the range.
    void end_exemptions(os::AddressRange range) {
        const std::size_t slots = (range.size() + small_block) / block_spacing + 2;
        const std::size_t first = (range.start - small_block) / block_spacing;
        for (std::size_t i = 0; i < std::min(slots, exempt_.size()); ++i) {
            const std::atomic_ref slot(exempt_[(first + i) % exempt_.size()]);
            if (slot.load(std::memory_order_relaxed) != 0) slot = 0;
        }
    }

private:
    static constexpr std::size_t granule = 4096;
    static constexpr std::size_t block_spacing = 32;  ///< the least that glibc leaves
    static constexpr int saturated = UINT8_MAX;       ///< a count that gets there stays there

    static os::AddressRange with_granule_before(os::AddressRange place) {
        if (!place.empty()) place.start -= std::min(place.start, granule);
        return place;
    }

    static std::size_t granules_in(os::AddressRange range) {
        return range.empty() ? 0 : (range.end - 1) / granule - range.start / granule + 1;
    }

    std::uint8_t count_at(std::uintptr_t address) const {
        return std::atomic_ref(counts_[static_cast<std::uint32_t>(address) / granule])
            .load(std::memory_order_relaxed);
    }

    void add(os::AddressRange range, int amount) {
        // A range that is longer than the table passes over each count several times.
        const std::size_t rounds = granules_in(range) / counts_.size();
        const std::size_t rest = granules_in(range) % counts_.size();
        for (std::size_t i = 0; i < (rounds > 0 ? counts_.size() : rest); ++i) {
            const std::atomic_ref count(counts_[(range.start / granule + i) % counts_.size()]);
            const long old = count.load(std::memory_order_relaxed);
            const long times = static_cast<long>(rounds) + (i < rest ? 1 : 0);
            const long sum =
                old == saturated ? old : std::min<long>(old + amount * times, saturated);
            count.store(static_cast<std::uint8_t>(sum), std::memory_order_relaxed);
        }
    }

    std::atomic_ref<std::uint64_t> slot_of(os::AddressRange block) const {
        return std::atomic_ref(exempt_[block.start / block_spacing % exempt_.size()]);
    }

    static std::uint64_t key_of(os::AddressRange block) { return block.start ^ block.size() << 48; }

    std::atomic<std::size_t> largest_ignored_ = 0;
    std::atomic<std::uint64_t> last_serial_ = 0;
    /// How many segments count in each granule, by its address modulo 4 GiB.
    mutable std::array<std::uint8_t, (std::size_t{1} << 32) / granule> counts_{};
    mutable std::array<std::uint64_t, 1 << 15> exempt_{};
};

}  // namespace softhca::device
