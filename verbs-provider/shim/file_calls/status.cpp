// The interposed calls that ask about a file.

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/fanotify.h>
#include <sys/inotify.h>
#include <sys/ipc.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cstring>

#include "verbs-provider/shim/nodes/node_kind.hpp"
#include "verbs-provider/shim/process_calls/libraries.hpp"
#include "verbs-provider/shim/support/next.hpp"
#include "verbs-provider/shim/sysfs/redirection.hpp"
#include "verbs-provider/shim/sysfs/snapshots.hpp"

namespace softhca::shim {
namespace {

constexpr mode_t attribute_mode = S_IFREG | S_IRUSR | S_IRGRP | S_IROTH;

// A node is a plain file in the tree, and a pipe once open. Both must look like character devices.
template <typename Mode>
void fix_node_mode(const Target& target, Mode& mode) {
    if (kind_of_mode(mode)) {
        mode = node_mode;
    } else if (!target.node.empty() && S_ISREG(mode)) {
        mode = node_mode;
        if (const NodeKind* kind = kind_of_node(target.node)) kind->on_stat();
    }
}

// A snapshot must have the device and inode of the file that was opened, since `cp` compares them.
std::optional<SnapshotOrigin> origin_of(int descriptor, mode_t mode) {
    return mode == snapshot_mode ? origin_of_snapshot(descriptor) : std::nullopt;
}

void fix_snapshot_status(int descriptor, struct stat& status) {
    const auto origin = origin_of(descriptor, status.st_mode);
    if (!origin) return;
    status.st_mode = attribute_mode;
    status.st_nlink = 1;
    status.st_dev = origin->device;
    status.st_ino = origin->file;
}

void fix_snapshot_status(int descriptor, struct statx& status) {
    const auto origin = origin_of(descriptor, status.stx_mode);
    if (!origin) return;
    status.stx_mode = attribute_mode;
    status.stx_nlink = 1;
    status.stx_dev_major = major(origin->device);
    status.stx_dev_minor = minor(origin->device);
    status.stx_ino = origin->file;
}

template <typename Stat>
int stat_target(int folder, const char* path, struct stat* status, Stat stat_file) {
    return with_target(folder, path, [=](const Target& target) {
        const int result = stat_file(target.path, status);
        if (result == 0) fix_node_mode(target, status->st_mode);
        return result;
    });
}

// Any user who can see a node may read and write it, whatever the mode of its file in the tree.
int access_to_check(const Target& target, int wanted) {
    return target.node.empty() ? wanted : wanted & ~(R_OK | W_OK);
}

template <typename Access>
int access_target(Access* access_file, const char* path, int wanted) {
    return with_target(AT_FDCWD, path, [=](const Target& target) {
        return access_file(target.path, access_to_check(target, wanted));
    });
}

}  // namespace

extern "C" {

int stat(const char* path, struct stat* status) noexcept {
    const int result = stat_target(AT_FDCWD, path, status, SOFTHCA_NEXT(stat));
    if (result == 0 && status->st_mode == node_mode && may_be_ours(path))
        check_for_private_libibverbs(__builtin_return_address(0));
    return result;
}

int lstat(const char* path, struct stat* status) noexcept {
    return stat_target(AT_FDCWD, path, status, SOFTHCA_NEXT(lstat));
}

int fstatat(int folder, const char* path, struct stat* status, int flags) noexcept {
    return stat_target(folder, path, status, [=](const char* file, struct stat* result) {
        if (SOFTHCA_NEXT(fstatat)(folder, file, result, flags) < 0) return -1;
        fix_snapshot_status(folder, *result);
        return 0;
    });
}

int fstat(int descriptor, struct stat* status) noexcept {
    if (SOFTHCA_NEXT(fstat)(descriptor, status) < 0) return -1;
    fix_node_mode(Target{}, status->st_mode);
    fix_snapshot_status(descriptor, *status);
    return 0;
}

int statx(int folder, const char* path, int flags, unsigned mask, struct statx* status) noexcept {
    return with_target(folder, path, [=](const Target& target) {
        if (SOFTHCA_NEXT(statx)(folder, target.path, flags, mask, status) < 0) return -1;
        fix_node_mode(target, status->stx_mode);
        fix_snapshot_status(folder, *status);
        return 0;
    });
}

int access(const char* path, int wanted) noexcept {
    return access_target(SOFTHCA_NEXT(access), path, wanted);
}

int euidaccess(const char* path, int wanted) noexcept {
    return access_target(SOFTHCA_NEXT(euidaccess), path, wanted);
}

int faccessat(int folder, const char* path, int wanted, int flags) noexcept {
    return with_target(folder, path, [=](const Target& target) {
        return SOFTHCA_NEXT(faccessat)(folder, target.path, access_to_check(target, wanted), flags);
    });
}

int statfs(const char* path, struct statfs* status) noexcept {
    return with_target(AT_FDCWD, path, [=](const Target& target) {
        if (SOFTHCA_NEXT(statfs)(target.path, status) < 0) return -1;
        if (target.redirected)
            status->f_type =
                std::strstr(target.path, "/dev/infiniband") ? TMPFS_MAGIC : SYSFS_MAGIC;
        return 0;
    });
}

int statvfs(const char* path, struct statvfs* status) noexcept {
    return redirect(SOFTHCA_NEXT(statvfs), path, status);
}

long pathconf(const char* path, int name) noexcept {
    return redirect(SOFTHCA_NEXT(pathconf), path, name);
}

key_t ftok(const char* path, int project) noexcept {
    return redirect(SOFTHCA_NEXT(ftok), path, project);
}

int name_to_handle_at(int folder, const char* path, file_handle* handle, int* mount,
                      int flags) noexcept {
    return with_target(folder, path, [=](const Target& target) {
        return SOFTHCA_NEXT(name_to_handle_at)(folder, target.path, handle, mount, flags);
    });
}

int inotify_add_watch(int queue, const char* path, uint32_t events) noexcept {
    return with_target(AT_FDCWD, path, [=](const Target& target) {
        return SOFTHCA_NEXT(inotify_add_watch)(queue, target.path, events);
    });
}

int fanotify_mark(int queue, unsigned flags, uint64_t events, int folder,
                  const char* path) noexcept {
    return with_target(folder, path, [=](const Target& target) {
        return SOFTHCA_NEXT(fanotify_mark)(queue, flags, events, folder, target.path);
    });
}

// `ls -l` complains unless these find the file too.

ssize_t getxattr(const char* path, const char* name, void* value, size_t size) noexcept {
    return redirect(SOFTHCA_NEXT(getxattr), path, name, value, size);
}

ssize_t lgetxattr(const char* path, const char* name, void* value, size_t size) noexcept {
    return redirect(SOFTHCA_NEXT(lgetxattr), path, name, value, size);
}

ssize_t listxattr(const char* path, char* names, size_t size) noexcept {
    return redirect(SOFTHCA_NEXT(listxattr), path, names, size);
}

ssize_t llistxattr(const char* path, char* names, size_t size) noexcept {
    return redirect(SOFTHCA_NEXT(llistxattr), path, names, size);
}

}  // extern "C"
}  // namespace softhca::shim
