#include "os/pages.hpp"

#include <sys/mman.h>

#include <cstring>

#include "os/direct_syscall.hpp"

namespace softhca::os {
namespace {

/// The kernel maps downwards from the libraries, and the heap grows upwards from the program, so
/// neither comes near half of a library's address. The kernel ignores a hint that is taken.
std::uintptr_t distant_address_for(std::size_t size) {
    static constinit std::atomic<std::size_t> used = 0;
    const auto library = reinterpret_cast<std::uintptr_t>(&used);
    return page_start(library / 2 + used.fetch_add(size) % (library / 64));
}

AddressRange mapped_at(long address, std::size_t size) {
    return address == -1 ? AddressRange{} : AddressRange{0, size}.moved_to(address);
}

}  // namespace

AddressRange map_pages(std::size_t size) {
    constexpr int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    return mapped_at(direct_syscall(SYS_mmap, distant_address_for(size), size,
                                    PROT_READ | PROT_WRITE, flags, -1, 0),
                     size);
}

AddressRange map_shared_pages_again(AddressRange pages) {
    if (has_userfaultfd) return {};
    // An old size of 0 asks for a second view. It is made and then moved, because a failed mremap
    // may or may not have unmapped its destination.
    const std::size_t size = pages.size();
    AddressRange view =
        mapped_at(direct_syscall(SYS_mremap, pages.start, 0, size, MREMAP_MAYMOVE), size);
    if (view.empty()) return view;
    if (const AddressRange distant = map_pages(size); !distant.empty()) {
        constexpr int flags = MREMAP_MAYMOVE | MREMAP_FIXED;
        if (direct_syscall(SYS_mremap, view.start, size, size, flags, distant.start) != -1)
            view = distant;
    }
    if (!protect_pages(view, PROT_READ | PROT_WRITE)) protect_pages(view, PROT_READ);
    return view;
}

bool take_pages(AddressRange pages, std::uintptr_t to) {
    if (has_userfaultfd) return false;
    // This takes two steps, because a failed mremap may or may not have unmapped its destination.
    const std::size_t size = pages.size();
    const long taken =
        direct_syscall(SYS_mremap, pages.start, size, size, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, 0);
    if (taken == -1) return false;
    protect_pages(pages.moved_to(taken), PROT_READ | PROT_WRITE);
    if (direct_syscall(SYS_mremap, taken, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, to) != -1)
        return true;
    // The process has reached vm.max_map_count, so we copy the pages instead.
    std::memcpy(pages.moved_to(to).data(), pages.moved_to(taken).data(), size);
    unmap_pages(pages.moved_to(taken));
    return true;
}

void unmap_pages(AddressRange pages) {
    direct_syscall(SYS_munmap, pages.start, pages.size());
}

bool protect_pages(AddressRange pages, int protection) {
    return direct_syscall(SYS_mprotect, pages.start, pages.size(), protection) == 0;
}

void discard_pages(AddressRange pages) {
    direct_syscall(SYS_madvise, pages.start, pages.size(), MADV_DONTNEED);
}

}  // namespace softhca::os
