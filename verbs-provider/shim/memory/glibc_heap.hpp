#pragma once

#include <atomic>
#include <cstddef>

#include "device/memory/pinning/memory_observer.hpp"

/// The end of the main heap. sbrk(0) returns it too, but would run other libraries' hooks.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming): glibc chose the name
extern "C" void* __curbrk;

// Reads the internals of glibc's malloc, whose system calls that release memory bypass the shim.
namespace softhca::shim {

/// A block of that allocator. The two words before it hold its size and flags.
class GlibcBlock {
public:
    explicit GlibcBlock(const void* block) : words_(static_cast<const std::size_t*>(block)) {}

    /// For a block with a mapping of its own, this is one word too long.
    os::AddressRange bytes() const { return os::AddressRange::of(words_, size() - sizeof *words_); }

    /// The mapping that malloc made for this block alone. Empty if the block lies in a heap.
    os::AddressRange own_mapping() const {
        if ((words_[-1] & is_mapped) == 0) return {};
        const auto chunk = os::AddressRange::of(words_ - 2, size());
        return {chunk.start - words_[-2], chunk.end};
    }

    /// Threads other than the main one get their blocks from other arenas, which have their own
    /// heaps.
    bool is_in_threads_heap() const {
        return (words_[-1] & (is_mapped | is_in_other_arena)) == is_in_other_arena;
    }

private:
    static constexpr std::size_t is_mapped = 2;
    static constexpr std::size_t is_in_other_arena = 4;

    std::size_t size() const { return words_[-1] & ~std::size_t{7}; }

    const std::size_t* words_;
};

/// Whether `allocate` returns blocks that have glibc's header.
bool gives_glibc_blocks(void* (*allocate)(std::size_t), void (*release)(void*));

// These run `call`, and tell the observer if it has shrunk a heap.

template <typename Call>
void watch_main_heap(device::MemoryObserver& observer, const device::PageFilter& filter,
                     Call call) {
    const auto end_of_heap = [] {
        return std::atomic_ref(__curbrk).load(std::memory_order_relaxed);
    };
    const auto next_page = [](void* end) { return os::AddressRange::of(end, 0).pages().end; };
    const std::uint64_t serial = filter.last_serial();
    void* const before = end_of_heap();
    call();
    if (void* const now = end_of_heap(); now < before) [[unlikely]]
        observer.note_loss({next_page(now), next_page(before)}, serial);
}

void watch_threads_heap(device::MemoryObserver& observer, const device::PageFilter& filter,
                        const void* block, os::FunctionRef<void()> call);

template <typename Call>
void watch_heap_of(const void* block, device::MemoryObserver& observer,
                   const device::PageFilter& filter, Call call) {
    if (GlibcBlock(block).is_in_threads_heap())
        return watch_threads_heap(observer, filter, block, call);
    watch_main_heap(observer, filter, call);
}

}  // namespace softhca::shim
