// The interposed calls that change mappings, or cut pages from files.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <climits>
#include <cstdarg>
#include <span>

#include "os/machine_word.hpp"
#include "verbs-provider/shim/memory/memory_changes.hpp"
#include "verbs-provider/shim/support/next.hpp"
#include "verbs-provider/shim/support/path.hpp"

namespace softhca::shim {
namespace {

/// What dlsym gives for a function that Open MPI, UCX and libfabric patch.
///
/// They must patch libc's own, or they would miss the calls inside free() and keep stale
/// registrations. So dlsym skips the shim, while the loader still binds calls to it. The exception
/// is a definition before the shim's, such as a sanitizer's, which asks for the next one to forward
/// to.
template <Symbol symbol, typename Function>
Function* choose_for_dlsym(Function* own) {
    [[gnu::tls_model("initial-exec")]] static constinit thread_local bool is_asking = false;
    if (is_asking) return own;
    is_asking = true;
    const bool is_first = dlsym(RTLD_DEFAULT, symbol.name.data()) == reinterpret_cast<void*>(own);
    is_asking = false;
    return is_first ? next<symbol>(own) : own;
}

}  // namespace

/// Exports softhca_NAME under libc's version of NAME, which is not the shim's default version.
/// dlsym finds only the default one.
#define SOFTHCA_EXPORT_TO_LOADER(name)                                                     \
    auto* softhca_choose_##name() {                                                        \
        return choose_for_dlsym<#name>(softhca_##name);                                    \
    }                                                                                      \
    [[gnu::ifunc("softhca_choose_" #name)]] decltype(softhca_##name) softhca_dlsym_##name; \
    asm(".symver softhca_" #name ", " #name "@" SOFTHCA_LIBC_VERSION);                     \
    asm(".symver softhca_dlsym_" #name ", " #name "@@SOFTHCA")

extern "C" {

void* softhca_mmap(void* address, size_t size, int protection, int flags, int file,
                   off_t offset) noexcept {
    return observe_as(SYS_mmap, SOFTHCA_NEXT(mmap), address, size, protection, flags, file, offset);
}
SOFTHCA_EXPORT_TO_LOADER(mmap);

void* softhca_mmap64(void* address, size_t size, int protection, int flags, int file,
                     off_t offset) noexcept {
    return observe_as(SYS_mmap, SOFTHCA_NEXT(mmap64), address, size, protection, flags, file,
                      offset);
}
SOFTHCA_EXPORT_TO_LOADER(mmap64);

int softhca_munmap(void* address, size_t size) noexcept {
    return observe_as(SYS_munmap, SOFTHCA_NEXT(munmap), address, size);
}
SOFTHCA_EXPORT_TO_LOADER(munmap);

void* softhca_mremap(void* address, size_t size, size_t new_size, int flags, ...) noexcept {
    std::va_list arguments;
    va_start(arguments, flags);
    void* target =
        (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) != 0 ? va_arg(arguments, void*) : nullptr;
    va_end(arguments);
    return observe_as(SYS_mremap, SOFTHCA_NEXT(mremap), address, size, new_size, flags, target);
}
SOFTHCA_EXPORT_TO_LOADER(mremap);

int softhca_madvise(void* address, size_t size, int advice) noexcept {
    return observe_as(SYS_madvise, SOFTHCA_NEXT(madvise), address, size, advice);
}
SOFTHCA_EXPORT_TO_LOADER(madvise);

void* softhca_shmat(int id, const void* address, int flags) noexcept {
    return observe_as(SYS_shmat, SOFTHCA_NEXT(shmat), id, address, flags);
}
SOFTHCA_EXPORT_TO_LOADER(shmat);

int softhca_shmdt(const void* address) noexcept {
    return observe_as(SYS_shmdt, SOFTHCA_NEXT(shmdt), address);
}
SOFTHCA_EXPORT_TO_LOADER(shmdt);

int softhca_brk(void* end) noexcept {
    return observe_as(SYS_brk, SOFTHCA_NEXT(brk), end);
}
SOFTHCA_EXPORT_TO_LOADER(brk);

void* softhca_sbrk(intptr_t increment) noexcept {
    if (increment >= 0) return SOFTHCA_NEXT(sbrk)(increment);
    const long end = SOFTHCA_NEXT(syscall)(SYS_brk, 0) + increment;
    return reinterpret_cast<void*>(observe_call(
        SYS_brk, {end}, [&] { return reinterpret_cast<long>(SOFTHCA_NEXT(sbrk)(increment)); }));
}
SOFTHCA_EXPORT_TO_LOADER(sbrk);

int mprotect(void* address, size_t size, int protection) noexcept {
    return observe_as(SYS_mprotect, SOFTHCA_NEXT(mprotect), address, size, protection);
}

int pkey_mprotect(void* address, size_t size, int protection, int key) noexcept {
    return observe_as(SYS_pkey_mprotect, SOFTHCA_NEXT(pkey_mprotect), address, size, protection,
                      key);
}

int remap_file_pages(void* address, size_t size, int protection, size_t page, int flags) noexcept {
    return observe_as(SYS_remap_file_pages, SOFTHCA_NEXT(remap_file_pages), address, size,
                      protection, page, flags);
}

// Linux lets a process discard only its own pages this way, and refuses it for any other.
ssize_t process_madvise(int process, const iovec* ranges, size_t count, int advice,
                        unsigned flags) noexcept {
    // glibc has this function only from 2.36 on.
    const auto next = [](auto... given) {
        return SOFTHCA_NEXT(syscall)(SYS_process_madvise, given...);
    };
    if (ranges == nullptr || count == 0 || count > IOV_MAX)
        return next(process, ranges, count, advice, flags);
    ssize_t advised = 0;
    for (const iovec& range : std::span(ranges, count)) {
        const auto call = [&] { return next(process, &range, 1, advice, flags) < 0 ? -1L : 0L; };
        if (observe_call(SYS_madvise,
                         {os::to_word(range.iov_base), os::to_word(range.iov_len), advice},
                         call) < 0)
            return advised > 0 ? advised : -1;
        advised += static_cast<ssize_t>(range.iov_len);
    }
    return advised;
}

int ftruncate(int file, off_t size) noexcept {
    return observe_as(SYS_ftruncate, SOFTHCA_NEXT(ftruncate), file, size);
}

int fallocate(int file, int mode, off_t offset, off_t size) {
    return observe_as(SYS_fallocate, SOFTHCA_NEXT(fallocate), file, mode, offset, size);
}

// glibc opens the file with an internal call that bypasses the shim, and O_TRUNC may cut pages.
int shm_open(const char* name, int flags, mode_t mode) {
    Path<PATH_MAX> path;
    (path += "/dev/shm/") += name;
    return static_cast<int>(
        observe_call(SYS_openat, {AT_FDCWD, os::to_word(path.c_str()), flags},
                     [&] { return long{SOFTHCA_NEXT(shm_open)(name, flags, mode)}; }));
}

}  // extern "C"

}  // namespace softhca::shim
