#include "verbs-provider/shim/memory/glibc_heap.hpp"

#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>

#include "verbs-provider/shim/support/errors.hpp"
#include "verbs-provider/shim/support/next.hpp"

namespace softhca::shim {
namespace {

/// Reads through the kernel. Returns 0 or the errno, which is EFAULT where a plain read would
/// fault.
template <typename Value>
int read_unchecked(const void* address, Value& value) {
    const KeepErrno keep_errno;
    const iovec own{&value, sizeof value};
    const iovec other{const_cast<void*>(address), sizeof value};
    const long size =
        SOFTHCA_NEXT(syscall)(SYS_process_vm_readv, long{gettid()}, &own, 1L, &other, 1L, 0L);
    return size < 0 ? errno : 0;
}

template <typename Value>
Value read_shared(Value& value) {
    return std::atomic_ref(value).load(std::memory_order_relaxed);
}

/// The start of a thread's heap. An arena that outgrows one heap links another to it, and unmaps
/// that again once it is empty.
struct HeapHeader {
    static constexpr std::size_t spacing = 64 << 20;

    void* arena;
    HeapHeader* previous;
    std::size_t size;
};

os::AddressRange part_of(const HeapHeader* heap, std::size_t from, std::size_t to) {
    const auto start = reinterpret_cast<std::uintptr_t>(heap);
    return {start + from, start + to};
}

/// With the tunable glibc.malloc.hugetlb, heaps may have another spacing.
const bool knows_thread_heaps = [] {
    const char* tunables = std::getenv("GLIBC_TUNABLES");
    return tunables == nullptr || std::strstr(tunables, "hugetlb") == nullptr;
}();

/// A heap that becomes empty may make glibc unmap earlier ones too. Up to this many are watched.
constexpr std::size_t max_heaps = 16;

[[gnu::noinline]] void watch_linked_heaps(device::MemoryObserver& observer, std::uint64_t serial,
                                          HeapHeader* last, os::FunctionRef<void()> call) {
    std::array<HeapHeader, max_heaps> before;
    std::size_t count = 0;
    for (HeapHeader* heap = last; heap != nullptr && count < max_heaps; heap = heap->previous)
        before[count++] = {heap->arena, heap->previous, read_shared(heap->size)};
    call();
    const HeapHeader* heap = last;
    for (std::size_t i = 0; i < count; heap = before[i++].previous) {
        HeapHeader now{};
        const int error = read_unchecked(heap, now);
        if (error != 0 && error != EFAULT) return;
        const bool is_there = error == 0 && now.arena == before[i].arena;
        const std::size_t size = is_there ? now.size : 0;
        if (size < before[i].size) observer.note_loss(part_of(heap, size, before[i].size), serial);
        if (is_there) return;
    }
}

}  // namespace

bool gives_glibc_blocks(void* (*allocate)(std::size_t), void (*release)(void*)) {
    bool all_match = true;
    for (const std::size_t size : {24, 200, 1000}) {
        auto* block = static_cast<std::size_t*>(allocate(size));
        std::size_t header = 0;
        // A block may be a little larger than was asked for.
        all_match &= block != nullptr && read_unchecked(block - 1, header) == 0 &&
                     (header & ~std::size_t{7}) - (size + sizeof header) <= 16 && header % 16 < 8;
        release(block);
    }
    return all_match;
}

void watch_threads_heap(device::MemoryObserver& observer, const device::PageFilter& filter,
                        const void* block, os::FunctionRef<void()> call) {
    if (!knows_thread_heaps) return call();
    const std::uint64_t serial = filter.last_serial();
    auto* heap = reinterpret_cast<HeapHeader*>(reinterpret_cast<std::uintptr_t>(block) &
                                               -HeapHeader::spacing);
    if (heap->previous != nullptr) {
        // Looking at a heap that may have gone takes a system call, which is too slow for small
        // blocks.
        const bool is_worth_checking =
            filter.watches_heaps() && GlibcBlock(block).bytes().size() > 1024;
        return is_worth_checking ? watch_linked_heaps(observer, serial, heap, call) : call();
    }
    const std::size_t before = read_shared(heap->size);
    call();
    const std::size_t now = read_shared(heap->size);
    if (now < before) observer.note_loss(part_of(heap, now, before), serial);
}

}  // namespace softhca::shim
