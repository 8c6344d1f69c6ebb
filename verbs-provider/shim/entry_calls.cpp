// The interposed calls that add, remove or alter a folder's entries. All fail in the tree.

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/xattr.h>
#include <unistd.h>
#include <utime.h>

#include <cstdio>
#include <cstdlib>

#include "verbs-provider/shim/support/next.hpp"
#include "verbs-provider/shim/sysfs/writes.hpp"

namespace softhca::shim {
namespace {

/// Sets errno if so.
bool refuses(Change change, int folder, const char* path, int flags = 0) {
    return answer_as_sysfs(change, folder, path, flags).has_value();
}

}  // namespace

extern "C" {

int unlink(const char* path) noexcept {
    if (refuses(Change::remove, AT_FDCWD, path)) return -1;
    return SOFTHCA_NEXT(unlink)(path);
}

int rmdir(const char* path) noexcept {
    if (refuses(Change::remove, AT_FDCWD, path)) return -1;
    return SOFTHCA_NEXT(rmdir)(path);
}

int remove(const char* path) noexcept {
    if (refuses(Change::remove, AT_FDCWD, path)) return -1;
    return SOFTHCA_NEXT(remove)(path);
}

int unlinkat(int folder, const char* path, int flags) noexcept {
    if (refuses(Change::remove, folder, path)) return -1;
    return SOFTHCA_NEXT(unlinkat)(folder, path, flags);
}

int rename(const char* from, const char* to) noexcept {
    if (refuses(Change::remove, AT_FDCWD, from) || refuses(Change::replace, AT_FDCWD, to))
        return -1;
    return SOFTHCA_NEXT(rename)(from, to);
}

int renameat(int from_folder, const char* from, int to_folder, const char* to) noexcept {
    if (refuses(Change::remove, from_folder, from) || refuses(Change::replace, to_folder, to))
        return -1;
    return SOFTHCA_NEXT(renameat)(from_folder, from, to_folder, to);
}

int renameat2(int from_folder, const char* from, int to_folder, const char* to,
              unsigned flags) noexcept {
    if (refuses(Change::remove, from_folder, from) || refuses(Change::replace, to_folder, to))
        return -1;
    return SOFTHCA_NEXT(renameat2)(from_folder, from, to_folder, to, flags);
}

// A hard link from outside would be a way to write the file.
int link(const char* from, const char* to) noexcept {
    if (refuses(Change::remove, AT_FDCWD, from) || refuses(Change::add, AT_FDCWD, to)) return -1;
    return SOFTHCA_NEXT(link)(from, to);
}

int linkat(int from_folder, const char* from, int to_folder, const char* to, int flags) noexcept {
    if (refuses(Change::remove, from_folder, from) || refuses(Change::add, to_folder, to))
        return -1;
    return SOFTHCA_NEXT(linkat)(from_folder, from, to_folder, to, flags);
}

int symlink(const char* text, const char* path) noexcept {
    if (refuses(Change::add, AT_FDCWD, path)) return -1;
    return SOFTHCA_NEXT(symlink)(text, path);
}

int symlinkat(const char* text, int folder, const char* path) noexcept {
    if (refuses(Change::add, folder, path)) return -1;
    return SOFTHCA_NEXT(symlinkat)(text, folder, path);
}

int mkdir(const char* path, mode_t mode) noexcept {
    if (refuses(Change::add, AT_FDCWD, path)) return -1;
    return SOFTHCA_NEXT(mkdir)(path, mode);
}

int mkdirat(int folder, const char* path, mode_t mode) noexcept {
    if (refuses(Change::add, folder, path)) return -1;
    return SOFTHCA_NEXT(mkdirat)(folder, path, mode);
}

int mkfifo(const char* path, mode_t mode) noexcept {
    if (refuses(Change::add, AT_FDCWD, path)) return -1;
    return SOFTHCA_NEXT(mkfifo)(path, mode);
}

int mkfifoat(int folder, const char* path, mode_t mode) noexcept {
    if (refuses(Change::add, folder, path)) return -1;
    return SOFTHCA_NEXT(mkfifoat)(folder, path, mode);
}

int mknod(const char* path, mode_t mode, dev_t device) noexcept {
    if (refuses(Change::add, AT_FDCWD, path)) return -1;
    return SOFTHCA_NEXT(mknod)(path, mode, device);
}

int mknodat(int folder, const char* path, mode_t mode, dev_t device) noexcept {
    if (refuses(Change::add, folder, path)) return -1;
    return SOFTHCA_NEXT(mknodat)(folder, path, mode, device);
}

// glibc creates these by calls of its own. `sed -i` starts with one.

int mkstemp(char* pattern) {
    if (refuses(Change::add_file, AT_FDCWD, pattern)) return -1;
    return SOFTHCA_NEXT(mkstemp)(pattern);
}

int mkstemps(char* pattern, int suffix_size) {
    if (refuses(Change::add_file, AT_FDCWD, pattern)) return -1;
    return SOFTHCA_NEXT(mkstemps)(pattern, suffix_size);
}

int mkostemp(char* pattern, int flags) {
    if (refuses(Change::add_file, AT_FDCWD, pattern)) return -1;
    return SOFTHCA_NEXT(mkostemp)(pattern, flags);
}

int mkostemps(char* pattern, int suffix_size, int flags) {
    if (refuses(Change::add_file, AT_FDCWD, pattern)) return -1;
    return SOFTHCA_NEXT(mkostemps)(pattern, suffix_size, flags);
}

char* mkdtemp(char* pattern) noexcept {
    return refuses(Change::add, AT_FDCWD, pattern) ? nullptr : SOFTHCA_NEXT(mkdtemp)(pattern);
}

// Linux lets root make these changes. Here they could lock the fabric's other users out.

int chmod(const char* path, mode_t mode) noexcept {
    if (refuses(Change::set_access, AT_FDCWD, path)) return -1;
    return SOFTHCA_NEXT(chmod)(path, mode);
}

int lchmod(const char* path, mode_t mode) noexcept {
    if (refuses(Change::set_access, AT_FDCWD, path, AT_SYMLINK_NOFOLLOW)) return -1;
    return SOFTHCA_NEXT(lchmod)(path, mode);
}

int fchmod(int descriptor, mode_t mode) noexcept {
    if (is_open_in_own_tree(descriptor)) return fail(EPERM);
    return SOFTHCA_NEXT(fchmod)(descriptor, mode);
}

int fchmodat(int folder, const char* path, mode_t mode, int flags) noexcept {
    if (refuses(Change::set_access, folder, path, flags)) return -1;
    return SOFTHCA_NEXT(fchmodat)(folder, path, mode, flags);
}

int chown(const char* path, uid_t user, gid_t group) noexcept {
    if (refuses(Change::set_access, AT_FDCWD, path)) return -1;
    return SOFTHCA_NEXT(chown)(path, user, group);
}

int lchown(const char* path, uid_t user, gid_t group) noexcept {
    if (refuses(Change::set_access, AT_FDCWD, path, AT_SYMLINK_NOFOLLOW)) return -1;
    return SOFTHCA_NEXT(lchown)(path, user, group);
}

int fchown(int descriptor, uid_t user, gid_t group) noexcept {
    if (is_open_in_own_tree(descriptor)) return fail(EPERM);
    return SOFTHCA_NEXT(fchown)(descriptor, user, group);
}

int fchownat(int folder, const char* path, uid_t user, gid_t group, int flags) noexcept {
    if (refuses(Change::set_access, folder, path, flags)) return -1;
    return SOFTHCA_NEXT(fchownat)(folder, path, user, group, flags);
}

int setxattr(const char* path, const char* name, const void* value, size_t size,
             int flags) noexcept {
    if (refuses(Change::set_access, AT_FDCWD, path)) return -1;
    return SOFTHCA_NEXT(setxattr)(path, name, value, size, flags);
}

int lsetxattr(const char* path, const char* name, const void* value, size_t size,
              int flags) noexcept {
    if (refuses(Change::set_access, AT_FDCWD, path, AT_SYMLINK_NOFOLLOW)) return -1;
    return SOFTHCA_NEXT(lsetxattr)(path, name, value, size, flags);
}

int removexattr(const char* path, const char* name) noexcept {
    if (refuses(Change::set_access, AT_FDCWD, path)) return -1;
    return SOFTHCA_NEXT(removexattr)(path, name);
}

int lremovexattr(const char* path, const char* name) noexcept {
    if (refuses(Change::set_access, AT_FDCWD, path, AT_SYMLINK_NOFOLLOW)) return -1;
    return SOFTHCA_NEXT(lremovexattr)(path, name);
}

// libibverbs would take a device whose folder has a new time for another.

int utime(const char* path, const utimbuf* times) noexcept {
    if (refuses(Change::set_access, AT_FDCWD, path)) return -1;
    return SOFTHCA_NEXT(utime)(path, times);
}

int utimes(const char* path, const timeval times[2]) noexcept {
    if (refuses(Change::set_access, AT_FDCWD, path)) return -1;
    return SOFTHCA_NEXT(utimes)(path, times);
}

int lutimes(const char* path, const timeval times[2]) noexcept {
    if (refuses(Change::set_access, AT_FDCWD, path, AT_SYMLINK_NOFOLLOW)) return -1;
    return SOFTHCA_NEXT(lutimes)(path, times);
}

int utimensat(int folder, const char* path, const timespec times[2], int flags) noexcept {
    if (refuses(Change::set_access, folder, path, flags)) return -1;
    return SOFTHCA_NEXT(utimensat)(folder, path, times, flags);
}

}  // extern "C"
}  // namespace softhca::shim
