// The interposed `syscall`. Allocators call it, and so do the hooks that replace libc's
// functions, and libraries such as libuv that use calls for which an older libc has no function.

#include <dirent.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/inotify.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cstdarg>
#include <utility>

#include "os/machine_word.hpp"
#include "verbs-provider/shim/memory/memory_changes.hpp"
#include "verbs-provider/shim/support/next.hpp"
#include "verbs-provider/shim/sysfs/live_files.hpp"
#include "verbs-provider/shim/sysfs/redirection.hpp"
#include "verbs-provider/shim/sysfs/snapshots.hpp"

namespace softhca::shim {
namespace {

/// A system call's result. Empty for a call that does not concern the device's files.
using Answer = std::optional<long>;

/// Calls the shim's function that has the same arguments. syscall() is not a cancellation point, so
/// cancellation is disabled.
template <typename Result, typename... Parameters>
long forward(Result (*function)(Parameters...), const Arguments& given) {
    const NoCancellation no_cancellation;
    return [&]<std::size_t... index>(std::index_sequence<index...>) {
        return function(os::from_word<Parameters>(given[index])...);
    }
    (std::index_sequence_for<Parameters...>());
}

int open_with_mode(int folder, const char* path, int flags, mode_t mode) {
    return openat(folder, path, flags, mode);
}

// A call that restricts how its path is resolved is left to the kernel, which enforces that.
Answer answer_openat2(const Arguments& given) {
    const auto* how = os::from_word<const open_how*>(given[2]);
    if (!how || given[3] != sizeof *how || (how->resolve & ~RESOLVE_NO_MAGICLINKS) != 0) return {};
    return forward(open_with_mode,
                   {given[0], given[1], os::to_word(how->flags), os::to_word(how->mode)});
}

Answer answer_by_path(long number, const Arguments& given) {
    const auto is_ours = [&](std::size_t index) {
        return may_be_ours(os::from_word<const char*>(given[index]));
    };
    const auto opens_ours = [&](std::size_t index) {
        const auto* path = os::from_word<const char*>(given[index]);
        return !is_invalid_pointer(path) && (may_be_ours(path) || may_be_live(path));
    };
    const auto if_ours = [&](std::size_t index, auto* function) {
        return is_ours(index) ? Answer(forward(function, given)) : Answer();
    };
    switch (number) {
    case SYS_openat: return opens_ours(1) ? Answer(forward(open_with_mode, given)) : Answer();
    case SYS_openat2: return opens_ours(1) ? answer_openat2(given) : Answer();
    case SYS_newfstatat: return if_ours(1, fstatat);
    case SYS_statx: return if_ours(1, statx);
    case SYS_faccessat:
        return is_ours(1) ? Answer(forward(faccessat, {given[0], given[1], given[2]})) : Answer();
    case SYS_faccessat2: return if_ours(1, faccessat);
    case SYS_readlinkat: return if_ours(1, readlinkat);
    case SYS_chdir: return if_ours(0, chdir);
    case SYS_statfs: return if_ours(0, statfs);
    case SYS_getxattr: return if_ours(0, getxattr);
    case SYS_lgetxattr: return if_ours(0, lgetxattr);
    case SYS_listxattr: return if_ours(0, listxattr);
    case SYS_llistxattr: return if_ours(0, llistxattr);
    case SYS_inotify_add_watch: return if_ours(1, inotify_add_watch);
    case SYS_name_to_handle_at: return if_ours(1, name_to_handle_at);
#ifdef SYS_open
    case SYS_open: return answer_by_path(SYS_openat, {AT_FDCWD, given[0], given[1], given[2]});
    case SYS_stat: return if_ours(0, stat);
    case SYS_lstat: return if_ours(0, lstat);
    case SYS_access: return if_ours(0, access);
    case SYS_readlink: return if_ours(0, readlink);
#endif
    default: return {};
    }
}

Answer answer_by_descriptor(long number, const Arguments& given, RealCall call) {
    const auto descriptor = static_cast<int>(given[0]);
    switch (number) {
    case SYS_read:
    case SYS_readv: return renew_and_read(descriptor, current_offset, call);
    case SYS_pread64:
    case SYS_preadv:
    case SYS_preadv2: return renew_and_read(descriptor, given[3], call);
    case SYS_getdents64: return forward(getdents64, given);
#ifdef SYS_dup2
    case SYS_dup2:
#endif
    case SYS_dup:
    case SYS_dup3: return note_copy(descriptor, static_cast<int>(call()));
    case SYS_fcntl:
        if (!is_copying_command(static_cast<int>(given[1]))) return {};
        return note_copy(descriptor, static_cast<int>(call()));
    default: return {};
    }
}

}  // namespace

extern "C" long syscall(long number, ...) noexcept {
    Arguments given{};
    std::va_list arguments;
    va_start(arguments, number);
    for (long& argument : given) argument = va_arg(arguments, long);
    va_end(arguments);
    const auto call = [&] {
        return SOFTHCA_NEXT(syscall)(number, given[0], given[1], given[2], given[3], given[4],
                                     given[5]);
    };
    if (const Answer answer = answer_by_path(number, given)) return *answer;
    if (const Answer answer = answer_by_descriptor(number, given, call)) return *answer;
    return observe_call(number, given, call);
}

}  // namespace softhca::shim
