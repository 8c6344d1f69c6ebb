// The interposed calls that give memory back to the allocator or the loader.
//
// jemalloc, tcmalloc and their like unmap through libc, where we see it. glibc, the sanitizers and
// valgrind do so by calls of their own, so for them we have to go by what is freed.
#include "verbs-provider/shim/heap_calls.hpp"

#include <gnu/libc-version.h>
#include <link.h>
#include <malloc.h>

#include <cstdlib>

#include "verbs-provider/shim/memory_changes.hpp"
#include "verbs-provider/shim/next.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier): the sanitizers chose the names
extern "C" {
[[gnu::weak]] int __sanitizer_install_malloc_and_free_hooks(void (*)(const volatile void*, size_t),
                                                            void (*)(const volatile void*));
[[gnu::weak]] int __sanitizer_get_ownership(const volatile void* block);
[[gnu::weak]] size_t __sanitizer_get_allocated_size(const volatile void* block);
}
// NOLINTEND(bugprone-reserved-identifier)

namespace softhca::shim {
namespace {

using device::PageChange;
using os::AddressRange;

void free_before_lookup(void* block) noexcept;

/// Where free() goes unless the filter stops it.
std::atomic<void (*)(void*) noexcept> forward_free = free_before_lookup;
/// Null unless the allocator is glibc's.
std::atomic<const device::PageFilter*> glibc_filter = nullptr;
std::atomic<bool> is_under_valgrind = false;

/// dlsym itself calls free(), and a sanitizer calls dlsym before any constructor has run. What is
/// freed during our own look-up is left, since there is nothing to pass it to yet.
void free_before_lookup(void* block) noexcept {
    [[gnu::tls_model("initial-exec")]] static constinit thread_local bool is_looking_up = false;
    if (is_looking_up) return;
    is_looking_up = true;
    const auto next_free = SOFTHCA_NEXT(free);
    is_looking_up = false;
    auto expected = free_before_lookup;
    forward_free.compare_exchange_strong(expected, next_free);
    next_free(block);
}

/// A block of glibc's malloc. The two words before it hold its size and how it was made.
class GlibcBlock {
public:
    explicit GlibcBlock(const void* block) : words_(static_cast<const std::size_t*>(block)) {}

    /// For a block with a mapping of its own, this is one word too long.
    AddressRange bytes() const { return AddressRange::of(words_, size() - sizeof *words_); }

    /// Empty if it lies in a heap.
    AddressRange own_mapping() const {
        constexpr std::size_t is_mapped = 2;
        if ((words_[-1] & is_mapped) == 0) return {};
        const AddressRange chunk = AddressRange::of(words_ - 2, size());
        return {chunk.start - words_[-2], chunk.end};
    }

private:
    std::size_t size() const { return words_[-1] & ~std::size_t{7}; }

    const std::size_t* words_;
};

[[gnu::noinline]] void free_glibc_block(void* block) noexcept {
    const auto call = [&] { SOFTHCA_NEXT(free)(block); };
    const AddressRange mapping = GlibcBlock(block).own_mapping();
    if (mapping.empty()) return memory_observer.load()->free(GlibcBlock(block).bytes(), call);
    memory_observer.load()->change(mapping, PageChange::unmap, [&] {
        call();
        return AddressRange{};
    });
}

void* reallocate_glibc_block(void* block, std::size_t size) {
    void* result = nullptr;
    const auto call = [&] { result = SOFTHCA_NEXT(realloc)(block, size); };
    const AddressRange before = GlibcBlock(block).own_mapping();
    if (before.empty()) {
        memory_observer.load()->free(GlibcBlock(block).bytes(), call);
        return result;
    }
    const std::size_t offset = reinterpret_cast<std::uintptr_t>(block) - before.start;
    memory_observer.load()->change(before, PageChange::remap, [&] {
        call();
        if (result == nullptr) return size != 0 ? before : AddressRange{};
        // glibc moves such a block with mremap, and copies it only if that fails.
        const AddressRange now = GlibcBlock(result).own_mapping();
        const bool has_moved = reinterpret_cast<std::uintptr_t>(result) - now.start == offset;
        return has_moved ? now & before.moved_to(now.start) : AddressRange{};
    });
    return result;
}

AddressRange valgrind_block(void* block) {
    return AddressRange::of(block, SOFTHCA_NEXT(malloc_usable_size)(block));
}

void free_under_valgrind(void* block) noexcept {
    memory_observer.load()->free(valgrind_block(block), [&] { SOFTHCA_NEXT(free)(block); });
}

/// A sanitizer calls this before it frees, even if it comes before us in the search order.
void note_sanitizer_free(const volatile void* block) {
    // A larger block has a mapping of its own, which is never used again.
    constexpr std::size_t largest_in_heap = 128 * 1024;
    if (__sanitizer_get_ownership(block) == 0) return;
    const auto bytes =
        AddressRange::of(const_cast<void*>(block), __sanitizer_get_allocated_size(block));
    if (bytes.size() <= largest_in_heap) return memory_observer.load()->free(bytes, [] {});
    memory_observer.load()->change(bytes.pages(), PageChange::remap, [] { return AddressRange{}; });
}

bool is_in_libc(void* function) {
    Dl_info its{};
    Dl_info libc{};
    dladdr(function, &its);
    dladdr(reinterpret_cast<void*>(gnu_get_libc_version), &libc);
    return its.dli_fbase == libc.dli_fbase;
}

/// valgrind replaces libc's allocator by one that does not round sizes up.
bool has_exact_sizes() {
    void* block = SOFTHCA_NEXT(malloc)(1);
    const bool is_exact = SOFTHCA_NEXT(malloc_usable_size)(block) == 1;
    SOFTHCA_NEXT(free)(block);
    return is_exact;
}

/// The loader unmaps a library by calls of its own. Any but the first object may be about to go.
int note_unloading(dl_phdr_info* object, std::size_t, void*) {
    if (*object->dlpi_name == '\0') return 0;
    for (int i = 0; i < object->dlpi_phnum; ++i) {
        const ElfW(Phdr)& header = object->dlpi_phdr[i];
        const AddressRange bytes =
            AddressRange{0, header.p_memsz}.moved_to(object->dlpi_addr + header.p_vaddr);
        if (header.p_type == PT_LOAD) memory_observer.load()->free(bytes, [] {});
    }
    return 0;
}

}  // namespace

void observe_heap(const device::MemoryObserver& observer) {
    static std::atomic<bool> has_begun = false;
    if (has_begun.exchange(true)) return;
    if (__sanitizer_install_malloc_and_free_hooks && __sanitizer_get_ownership) {
        __sanitizer_install_malloc_and_free_hooks([](const volatile void*, size_t) {},
                                                  note_sanitizer_free);
    } else if (!is_in_libc(reinterpret_cast<void*>(SOFTHCA_NEXT(free)))) {
        return;
    } else if (has_exact_sizes()) {
        is_under_valgrind = true;
        forward_free = free_under_valgrind;
    } else {
        glibc_filter = &observer.filter();
    }
}

// These two are weak, because valgrind replaces every strong definition by its own.
extern "C" {

[[gnu::weak]] void free(void* block) noexcept {
    const device::PageFilter* filter = glibc_filter.load(std::memory_order_acquire);
    if (filter && block && !filter->lets_pass(GlibcBlock(block).bytes())) [[unlikely]]
        return free_glibc_block(block);
    forward_free.load(std::memory_order_relaxed)(block);
}

[[gnu::weak]] void* realloc(void* block, size_t size) noexcept {
    const device::PageFilter* filter = glibc_filter.load(std::memory_order_acquire);
    if (filter && block && !filter->lets_pass(GlibcBlock(block).bytes()))
        return reallocate_glibc_block(block, size);
    if (is_under_valgrind && block) memory_observer.load()->free(valgrind_block(block), [] {});
    return SOFTHCA_NEXT(realloc)(block, size);
}

int malloc_trim(size_t pad) noexcept {
    if (glibc_filter == nullptr) return SOFTHCA_NEXT(malloc_trim)(pad);
    int result = 0;
    memory_observer.load()->trim([&] { result = SOFTHCA_NEXT(malloc_trim)(pad); });
    return result;
}

int dlclose(void* library) noexcept {
    if (memory_observer != nullptr) dl_iterate_phdr(note_unloading, nullptr);
    return SOFTHCA_NEXT(dlclose)(library);
}

}  // extern "C"

}  // namespace softhca::shim
