// The interposed calls that open files and sockets, or send commands to a device node.

#include <fcntl.h>
#include <linux/netlink.h>
#include <spawn.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <cstring>

#include "verbs-provider/shim/memory/memory_changes.hpp"
#include "verbs-provider/shim/nodes/node_kind.hpp"
#include "verbs-provider/shim/support/next.hpp"
#include "verbs-provider/shim/sysfs/live_files.hpp"
#include "verbs-provider/shim/sysfs/redirection.hpp"
#include "verbs-provider/shim/sysfs/writes.hpp"

namespace softhca::shim {
namespace {

mode_t mode_argument(int flags, std::va_list arguments) {
    const bool creates = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE;
    return creates ? va_arg(arguments, mode_t) : 0;
}

bool opens_to_write(int flags) {
    return (flags & O_ACCMODE) != O_RDONLY || (flags & O_TRUNC);
}

/// Returns `add(path)` or the errno. A relative path is not redirected, because the child's working
/// directory is not known yet.
template <typename Add>
int redirect_for_child(const char* path, Add add) {
    const int result = *path == '/' ? redirect(add, path) : add(path);
    return result < 0 ? errno : result;
}

/// Returns `open_file(path)`, which truncates the file. The provider is told, because registered
/// memory may be mapped from that file.
template <typename Open>
auto open_and_truncate(int folder, const char* path, Open open_file) {
    decltype(open_file(path)) result{};
    observe_call(SYS_openat, {folder, reinterpret_cast<long>(path), O_TRUNC}, [&]() -> long {
        result = open_file(path);
        return result == fail<decltype(result)>(errno) ? -1 : 0;
    });
    return result;
}

template <typename Open>
int open_target(int folder, const char* path, int flags, Open open_file) {
    return with_target(folder, path, [=](const Target& target) {
        const NodeKind* kind = target.node.empty() ? nullptr : kind_of_node(target.node);
        if (flags & (O_PATH | O_DIRECTORY)) return open_file(target.path);
        const bool writes = opens_to_write(flags);
        const auto write_file = [=](const char* file) {
            return flags & O_TRUNC ? open_and_truncate(folder, file, open_file) : open_file(file);
        };
        if (!kind && writes) return open_for_writing(folder, target.path, write_file);
        if (!kind) return refreshed(open_file(target.path), target.path);
        if (SOFTHCA_NEXT(faccessat)(folder, target.path, F_OK, 0) < 0) return -1;
        return open_node(*kind, target.node, flags);
    });
}

template <typename Open>
FILE* open_stream(const char* path, const char* mode, Open open_file) {
    return with_target(AT_FDCWD, path, [=](const Target& target) {
        const bool writes = *mode != 'r' || std::strchr(mode, '+');
        const auto write_file = [=](const char* file) {
            return *mode == 'w' ? open_and_truncate(AT_FDCWD, file, open_file) : open_file(file);
        };
        return writes ? open_for_writing(AT_FDCWD, target.path, write_file)
                      : refreshed(open_file(target.path), target.path);
    });
}

// Makes the real call. The kernel fails it with `error` on an open node, and it is then emulated.
template <typename Call, typename Answer, typename... Arguments>
auto call_or_emulate(Call* call, int error, Answer NodeKind::*answer, int descriptor,
                     Arguments... arguments) {
    const int errno_before = errno;
    const auto result = call(descriptor, arguments...);
    ino_t pipe = 0;
    const NodeKind* kind =
        result < 0 && errno == error ? kind_of_descriptor(descriptor, pipe) : nullptr;
    if (!kind) return result;
    errno = errno_before;
    return (kind->*answer)(descriptor, pipe, arguments...);
}

}  // namespace

extern "C" {

int open(const char* path, int flags, ...) {
    std::va_list arguments;
    va_start(arguments, flags);
    const mode_t mode = mode_argument(flags, arguments);
    va_end(arguments);
    return open_target(AT_FDCWD, path, flags,
                       [=](const char* file) { return SOFTHCA_NEXT(open)(file, flags, mode); });
}

int openat(int folder, const char* path, int flags, ...) {
    std::va_list arguments;
    va_start(arguments, flags);
    const mode_t mode = mode_argument(flags, arguments);
    va_end(arguments);
    return open_target(folder, path, flags, [=](const char* file) {
        return SOFTHCA_NEXT(openat)(folder, file, flags, mode);
    });
}

int creat(const char* path, mode_t mode) {
    return open(path, O_WRONLY | O_CREAT | O_TRUNC, mode);
}

FILE* fopen(const char* path, const char* mode) {
    return open_stream(path, mode,
                       [=](const char* file) { return SOFTHCA_NEXT(fopen)(file, mode); });
}

FILE* freopen(const char* path, const char* mode, FILE* stream) {
    return open_stream(path, mode,
                       [=](const char* file) { return SOFTHCA_NEXT(freopen)(file, mode, stream); });
}

// posix_spawn opens these files with internal calls that bypass the shim. So the child gets no
// snapshot, but the file as the daemon last wrote it.

int posix_spawn_file_actions_addopen(posix_spawn_file_actions_t* actions, int descriptor,
                                     const char* path, int flags, mode_t mode) noexcept {
    const auto add = [=](const char* file) {
        return SOFTHCA_NEXT(posix_spawn_file_actions_addopen)(actions, descriptor, file, flags,
                                                              mode);
    };
    return opens_to_write(flags) ? add(path) : redirect_for_child(path, add);
}

int posix_spawn_file_actions_addchdir_np(posix_spawn_file_actions_t* actions,
                                         const char* path) noexcept {
    return redirect_for_child(path, [=](const char* folder) {
        return SOFTHCA_NEXT(posix_spawn_file_actions_addchdir_np)(actions, folder);
    });
}

// Refusing RDMA's netlink makes rdma-core's libraries look for devices in sysfs.
int socket(int domain, int type, int protocol) noexcept {
    if (domain == AF_NETLINK && protocol == NETLINK_RDMA) return fail(EPROTONOSUPPORT);
    return SOFTHCA_NEXT(socket)(domain, type, protocol);
}

ssize_t write(int descriptor, const void* data, size_t size) {
    return call_or_emulate(SOFTHCA_NEXT(write), EBADF, &NodeKind::write, descriptor, data, size);
}

int ioctl(int descriptor, unsigned long request, ...) noexcept {
    std::va_list arguments;
    va_start(arguments, request);
    void* argument = va_arg(arguments, void*);
    va_end(arguments);
    return call_or_emulate(SOFTHCA_NEXT(ioctl), ENOTTY, &NodeKind::ioctl, descriptor, request,
                           argument);
}

}  // extern "C"
}  // namespace softhca::shim
