#pragma once

#include <cstddef>

#include "device/memory/pinning/memory_observer.hpp"

// What we know of glibc's malloc, which gives memory back by system calls that we cannot see.
namespace softhca::shim {

/// A block of that allocator. The two words before it hold its size and how it was made.
class GlibcBlock {
public:
    explicit GlibcBlock(const void* block) : words_(static_cast<const std::size_t*>(block)) {}

    /// For a block with a mapping of its own, this is one word too long.
    os::AddressRange bytes() const { return os::AddressRange::of(words_, size() - sizeof *words_); }

    /// Empty if it lies in a heap.
    os::AddressRange own_mapping() const {
        if ((words_[-1] & is_mapped) == 0) return {};
        const auto chunk = os::AddressRange::of(words_ - 2, size());
        return {chunk.start - words_[-2], chunk.end};
    }

    /// Threads but the first get their blocks from heaps of their own.
    bool is_in_threads_heap() const {
        return (words_[-1] & (is_mapped | is_in_other_arena)) == is_in_other_arena;
    }

private:
    static constexpr std::size_t is_mapped = 2;
    static constexpr std::size_t is_in_other_arena = 4;

    std::size_t size() const { return words_[-1] & ~std::size_t{7}; }

    const std::size_t* words_;
};

/// Whether `allocate` gives such blocks.
bool gives_glibc_blocks(void* (*allocate)(std::size_t), void (*release)(void*));

/// Runs `call`, which frees `block`, and tells the observer if the block's heap has shrunk by that.
/// Without a block, it is the main heap that is watched.
void watch_heap(device::MemoryObserver& observer, const device::PageFilter& filter,
                const void* block, os::FunctionRef<void()> call);

}  // namespace softhca::shim
