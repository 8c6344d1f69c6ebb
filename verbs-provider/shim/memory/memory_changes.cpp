#include "verbs-provider/shim/memory/memory_changes.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "verbs-provider/shim/support/errors.hpp"
#include "verbs-provider/shim/support/next.hpp"

namespace softhca::shim {
namespace {

using device::MemoryObserver;
using device::PageChange;
using os::AddressRange;

constexpr std::uintptr_t end_of_any_file = std::uintptr_t{1} << 63;

/// Empty unless the address starts a page, since the kernel then refuses the call.
AddressRange pages_of(std::uintptr_t address, std::size_t size) {
    if (address != os::page_start(address)) return {};
    return AddressRange{address, address + size}.pages();
}

std::uintptr_t next_page_start(std::uintptr_t address) {
    return AddressRange{address, address}.pages().end;
}

/// Makes a call that takes `pages` from the program if it succeeds.
long lose_pages(MemoryObserver& observer, AddressRange pages, PageChange kind, RealCall call) {
    long result = -1;
    observer.change(pages, kind, [&] { return (result = call()) != -1; });
    return result;
}

// Mappings

long observe_mmap(MemoryObserver& observer, const Arguments& arguments, RealCall call) {
    const auto [address, size, protection, flags, file, offset] = arguments;
    if ((flags & (MAP_FIXED | MAP_FIXED_NOREPLACE)) == MAP_FIXED)
        return lose_pages(observer, pages_of(address, size), PageChange::replace, call);
    const long result = call();
    // If these addresses were free, whatever was registered there has gone.
    if (result != -1) observer.note_loss(pages_of(result, size), observer.filter().last_serial());
    return result;
}

long observe_mremap(MemoryObserver& observer, const Arguments& arguments, RealCall call) {
    const AddressRange before = pages_of(arguments[0], arguments[1]);
    const AddressRange resized = pages_of(arguments[0], arguments[2]);
    const long flags = arguments[3];
    const bool may_move = (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) != 0 ||
                          ((flags & MREMAP_MAYMOVE) != 0 && resized.end > before.end);
    const AddressRange tail{resized.end, before.end};
    if (!may_move) return lose_pages(observer, tail, PageChange::replace, call);

    const auto move_rest = [&] {
        long result = -1;
        observer.move(before & resized, false, [&]() -> std::uintptr_t {
            return (result = call()) == -1 ? before.start : result;
        });
        return result;
    };
    const auto move = [&] { return lose_pages(observer, tail, PageChange::replace, move_rest); };
    if ((flags & MREMAP_FIXED) == 0) return move();
    return lose_pages(observer, pages_of(arguments[4], arguments[2]), PageChange::replace, move);
}

long observe_madvise(MemoryObserver& observer, const Arguments& arguments, RealCall call) {
    constexpr int dontneed_locked = 24;  // MADV_DONTNEED_LOCKED, of Linux 5.18
    constexpr int guard_install = 102;   // MADV_GUARD_INSTALL, of Linux 6.13
    const AddressRange pages = pages_of(arguments[0], arguments[1]);
    long result = -1;
    // ENOMEM means that the range has holes. Linux has still applied the advice to the rest.
    const auto takes_effect = [&] { return (result = call()) == 0 || errno == ENOMEM; };
    switch (static_cast<int>(arguments[2])) {
    case MADV_DONTNEED:
    case dontneed_locked: observer.change(pages, PageChange::discard, takes_effect); return result;
    case MADV_FREE: observer.free_lazily(pages, [&] { result = call(); }); return result;
    case MADV_REMOVE: observer.remove(pages, takes_effect); return result;
    case guard_install: return lose_pages(observer, pages, PageChange::replace, call);
    default: return call();
    }
}

long observe_mprotect(MemoryObserver& observer, const Arguments& arguments, int key,
                      RealCall call) {
    // Each thread has its own rights for a protection key, so the provider's threads may have none.
    const int protection = key > 0 ? PROT_NONE : static_cast<int>(arguments[2]);
    long result = -1;
    observer.protect(pages_of(arguments[0], arguments[1]), protection,
                     [&] { return (result = call()) == 0; });
    return result;
}

long observe_brk(MemoryObserver& observer, std::uintptr_t wanted, RealCall call) {
    if (wanted == 0) return call();
    const auto end_of_heap = [] { return next_page_start(SOFTHCA_NEXT(syscall)(SYS_brk, 0)); };
    const AddressRange pages{next_page_start(wanted), end_of_heap()};
    if (pages.empty()) return call();
    long result = -1;
    observer.change(pages, PageChange::replace, [&] {
        result = call();
        return end_of_heap() < pages.end;
    });
    return result;
}

// System V shared memory

/// shmdt is given only an address, so the sizes are noted at shmat, which may come before the
/// provider is loaded. Linux allows this many segments by default.
struct AttachedSegment {
    std::atomic<std::uintptr_t> start;
    std::size_t size;
};
std::array<AttachedSegment, 4096> attached_segments;

/// Returns the segment's pages, or an empty range if it was not noted.
AddressRange forget_segment(std::uintptr_t start) {
    for (AttachedSegment& segment : attached_segments) {
        if (start == 0 || segment.start != start) continue;
        const AddressRange pages = pages_of(start, segment.size);
        segment.start = 0;
        return pages;
    }
    return {};
}

void note_segment(std::uintptr_t start, std::size_t size) {
    forget_segment(start);  // a hook in libc's shmat re-enters the shim through syscall()
    for (AttachedSegment& segment : attached_segments) {
        std::uintptr_t vacant = 0;
        if (!segment.start.compare_exchange_strong(vacant, start)) continue;
        segment.size = size;
        return;
    }
}

long observe_shmat(MemoryObserver* observer, const Arguments& arguments, RealCall call) {
    shmid_ds segment{};
    if (const KeepErrno keep_errno; shmctl(static_cast<int>(arguments[0]), IPC_STAT, &segment) < 0)
        segment.shm_segsz = 0;
    const long flags = arguments[2];
    const std::uintptr_t address =
        (flags & SHM_RND) != 0 ? arguments[1] & -long{SHMLBA} : arguments[1];
    const long result =
        observer != nullptr && (flags & SHM_REMAP) != 0
            ? lose_pages(*observer, pages_of(address, segment.shm_segsz), PageChange::replace, call)
            : call();
    if (result != -1) note_segment(result, segment.shm_segsz);
    return result;
}

long observe_shmdt(MemoryObserver* observer, std::uintptr_t address, RealCall call) {
    const AddressRange pages = forget_segment(address);
    return observer != nullptr ? lose_pages(*observer, pages, PageChange::replace, call) : call();
}

// Files

/// `path` may be empty, to mean the open file `folder`.
long lose_file_pages(MemoryObserver& observer, long folder, const char* path, AddressRange offsets,
                     RealCall call) {
    const int errno_before = errno;
    struct stat file {};
    const bool exists =
        SOFTHCA_NEXT(syscall)(SYS_newfstatat, folder, path, &file, AT_EMPTY_PATH) == 0;
    errno = errno_before;
    const AddressRange whole_pages =
        AddressRange{next_page_start(offsets.start), os::page_start(offsets.end)} &
        pages_of(0, file.st_size);
    if (!exists || !S_ISREG(file.st_mode) || whole_pages.empty()) return call();

    const NoCancellation no_cancellation;
    long result = -1;
    observer.truncate(file, whole_pages, [&] { return (result = call()) != -1; });
    return result;
}

long observe_fallocate(MemoryObserver& observer, const Arguments& arguments, RealCall call) {
    const long mode = arguments[1];
    const std::uintptr_t start = arguments[2];
    if ((mode & (FALLOC_FL_COLLAPSE_RANGE | FALLOC_FL_INSERT_RANGE)) != 0)
        return lose_file_pages(observer, arguments[0], "", {start, end_of_any_file}, call);
    if ((mode & (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE)) != 0)
        return lose_file_pages(observer, arguments[0], "", {start, start + arguments[3]}, call);
    return call();
}

long observe_userfaultfd(RealCall call) {
    const long result = call();
    if (result == -1) return result;
    // The flag is set first, so that either this thread sees the provider, or the thread that loads
    // it sees the flag.
    has_opened_userfaultfd = true;
    if (MemoryObserver* const observer = memory_observer) observer->note_userfaultfd();
    return result;
}

}  // namespace

long observe_call(long number, const Arguments& arguments, RealCall call) {
    MemoryObserver* const observer = memory_observer;
    if (number == SYS_shmat) return observe_shmat(observer, arguments, call);
    if (number == SYS_shmdt) return observe_shmdt(observer, arguments[0], call);
    if (number == SYS_userfaultfd) return observe_userfaultfd(call);
    if (observer == nullptr) return call();

    const auto path = [&](int index) { return reinterpret_cast<const char*>(arguments[index]); };
    const auto from = [](std::uintptr_t offset) { return AddressRange{offset, end_of_any_file}; };
    const auto pages = [&] { return pages_of(arguments[0], arguments[1]); };
    switch (number) {
    case SYS_mmap: return observe_mmap(*observer, arguments, call);
    case SYS_munmap: return lose_pages(*observer, pages(), PageChange::unmap, call);
    case SYS_remap_file_pages: return lose_pages(*observer, pages(), PageChange::replace, call);
    case SYS_mremap: return observe_mremap(*observer, arguments, call);
    case SYS_madvise: return observe_madvise(*observer, arguments, call);
    case SYS_mprotect: return observe_mprotect(*observer, arguments, 0, call);
    case SYS_pkey_mprotect:
        return observe_mprotect(*observer, arguments, static_cast<int>(arguments[3]), call);
    case SYS_brk: return observe_brk(*observer, arguments[0], call);
    case SYS_ftruncate:
        return lose_file_pages(*observer, arguments[0], "", from(arguments[1]), call);
    case SYS_truncate:
        return lose_file_pages(*observer, AT_FDCWD, path(0), from(arguments[1]), call);
    case SYS_fallocate: return observe_fallocate(*observer, arguments, call);
#ifdef SYS_open
    case SYS_open: return observe_call(SYS_openat, {AT_FDCWD, arguments[0], arguments[1]}, call);
#endif
    case SYS_openat:
        if ((arguments[2] & O_TRUNC) == 0) return call();
        return lose_file_pages(*observer, arguments[0], path(1), from(0), call);
    default: return call();
    }
}

}  // namespace softhca::shim
