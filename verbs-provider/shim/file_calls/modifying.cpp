// The interposed calls that create, remove or alter files. In the tree they get sysfs's answer.

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/xattr.h>
#include <unistd.h>
#include <utime.h>

#include <cstdio>
#include <cstdlib>

#include "verbs-provider/shim/memory/memory_changes.hpp"
#include "verbs-provider/shim/support/next.hpp"
#include "verbs-provider/shim/sysfs/writes.hpp"

namespace softhca::shim {
namespace {

/// Whether the path lies in the tree. If so, errno is set as sysfs would set it.
bool refuses(Change change, const char* path, int folder = AT_FDCWD, int flags = 0) {
    return answer_as_sysfs(change, folder, path, flags).has_value();
}

}  // namespace

#define SOFTHCA_REFUSE_IF(function, parameters, arguments, condition) \
    SOFTHCA_FORWARD_AFTER(function, parameters, arguments, if (condition) return -1)

extern "C" {

SOFTHCA_REFUSE_IF(unlink, (const char* path), (path), refuses(Change::remove, path))
SOFTHCA_REFUSE_IF(rmdir, (const char* path), (path), refuses(Change::remove, path))
SOFTHCA_REFUSE_IF(remove, (const char* path), (path), refuses(Change::remove, path))
SOFTHCA_REFUSE_IF(unlinkat, (int folder, const char* path, int flags), (folder, path, flags),
                  refuses(Change::remove, path, folder))
SOFTHCA_REFUSE_IF(rename, (const char* from, const char* to), (from, to),
                  refuses(Change::remove, from) || refuses(Change::replace, to))
SOFTHCA_REFUSE_IF(renameat, (int from_folder, const char* from, int to_folder, const char* to),
                  (from_folder, from, to_folder, to),
                  refuses(Change::remove, from, from_folder) ||
                      refuses(Change::replace, to, to_folder))
SOFTHCA_REFUSE_IF(
    renameat2, (int from_folder, const char* from, int to_folder, const char* to, unsigned flags),
    (from_folder, from, to_folder, to, flags),
    refuses(Change::remove, from, from_folder) || refuses(Change::replace, to, to_folder))

// A hard link from outside the tree is refused, since the file could be written through it.
SOFTHCA_REFUSE_IF(link, (const char* from, const char* to), (from, to),
                  refuses(Change::remove, from) || refuses(Change::add, to))
SOFTHCA_REFUSE_IF(linkat,
                  (int from_folder, const char* from, int to_folder, const char* to, int flags),
                  (from_folder, from, to_folder, to, flags),
                  refuses(Change::remove, from, from_folder) || refuses(Change::add, to, to_folder))
SOFTHCA_REFUSE_IF(symlink, (const char* text, const char* path), (text, path),
                  refuses(Change::add, path))
SOFTHCA_REFUSE_IF(symlinkat, (const char* text, int folder, const char* path), (text, folder, path),
                  refuses(Change::add, path, folder))
SOFTHCA_REFUSE_IF(mkdir, (const char* path, mode_t mode), (path, mode), refuses(Change::add, path))
SOFTHCA_REFUSE_IF(mkdirat, (int folder, const char* path, mode_t mode), (folder, path, mode),
                  refuses(Change::add, path, folder))
SOFTHCA_REFUSE_IF(mkfifo, (const char* path, mode_t mode), (path, mode), refuses(Change::add, path))
SOFTHCA_REFUSE_IF(mkfifoat, (int folder, const char* path, mode_t mode), (folder, path, mode),
                  refuses(Change::add, path, folder))
SOFTHCA_REFUSE_IF(mknod, (const char* path, mode_t mode, dev_t device), (path, mode, device),
                  refuses(Change::add, path))
SOFTHCA_REFUSE_IF(mknodat, (int folder, const char* path, mode_t mode, dev_t device),
                  (folder, path, mode, device), refuses(Change::add, path, folder))

// glibc creates temporary files with internal calls that bypass the shim. `sed -i` uses these.

SOFTHCA_REFUSE_IF(mkstemp, (char* pattern), (pattern), refuses(Change::add_file, pattern))
SOFTHCA_REFUSE_IF(mkstemps, (char* pattern, int suffix_size), (pattern, suffix_size),
                  refuses(Change::add_file, pattern))
SOFTHCA_REFUSE_IF(mkostemp, (char* pattern, int flags), (pattern, flags),
                  refuses(Change::add_file, pattern))
SOFTHCA_REFUSE_IF(mkostemps, (char* pattern, int suffix_size, int flags),
                  (pattern, suffix_size, flags), refuses(Change::add_file, pattern))

char* mkdtemp(char* pattern) noexcept {
    return refuses(Change::add, pattern) ? nullptr : SOFTHCA_NEXT(mkdtemp)(pattern);
}

// sysfs lets root make these changes. They are refused here, since they could lock the fabric's
// other users out.

SOFTHCA_REFUSE_IF(chmod, (const char* path, mode_t mode), (path, mode),
                  refuses(Change::set_access, path))
SOFTHCA_REFUSE_IF(lchmod, (const char* path, mode_t mode), (path, mode),
                  refuses(Change::set_access, path, AT_FDCWD, AT_SYMLINK_NOFOLLOW))

int fchmod(int descriptor, mode_t mode) noexcept {
    if (is_open_in_own_tree(descriptor)) return fail(EPERM);
    return SOFTHCA_NEXT(fchmod)(descriptor, mode);
}

SOFTHCA_REFUSE_IF(fchmodat, (int folder, const char* path, mode_t mode, int flags),
                  (folder, path, mode, flags), refuses(Change::set_access, path, folder, flags))
SOFTHCA_REFUSE_IF(chown, (const char* path, uid_t user, gid_t group), (path, user, group),
                  refuses(Change::set_access, path))
SOFTHCA_REFUSE_IF(lchown, (const char* path, uid_t user, gid_t group), (path, user, group),
                  refuses(Change::set_access, path, AT_FDCWD, AT_SYMLINK_NOFOLLOW))

int fchown(int descriptor, uid_t user, gid_t group) noexcept {
    if (is_open_in_own_tree(descriptor)) return fail(EPERM);
    return SOFTHCA_NEXT(fchown)(descriptor, user, group);
}

SOFTHCA_REFUSE_IF(fchownat, (int folder, const char* path, uid_t user, gid_t group, int flags),
                  (folder, path, user, group, flags),
                  refuses(Change::set_access, path, folder, flags))
SOFTHCA_REFUSE_IF(setxattr,
                  (const char* path, const char* name, const void* value, size_t size, int flags),
                  (path, name, value, size, flags), refuses(Change::set_access, path))
SOFTHCA_REFUSE_IF(lsetxattr,
                  (const char* path, const char* name, const void* value, size_t size, int flags),
                  (path, name, value, size, flags),
                  refuses(Change::set_access, path, AT_FDCWD, AT_SYMLINK_NOFOLLOW))
SOFTHCA_REFUSE_IF(removexattr, (const char* path, const char* name), (path, name),
                  refuses(Change::set_access, path))
SOFTHCA_REFUSE_IF(lremovexattr, (const char* path, const char* name), (path, name),
                  refuses(Change::set_access, path, AT_FDCWD, AT_SYMLINK_NOFOLLOW))

// libibverbs takes a device for a new one if the modification time of its folder changes.

SOFTHCA_REFUSE_IF(utime, (const char* path, const utimbuf* times), (path, times),
                  refuses(Change::set_access, path))
SOFTHCA_REFUSE_IF(utimes, (const char* path, const timeval times[2]), (path, times),
                  refuses(Change::set_access, path))
SOFTHCA_REFUSE_IF(lutimes, (const char* path, const timeval times[2]), (path, times),
                  refuses(Change::set_access, path, AT_FDCWD, AT_SYMLINK_NOFOLLOW))
SOFTHCA_REFUSE_IF(utimensat, (int folder, const char* path, const timespec times[2], int flags),
                  (folder, path, times, flags), refuses(Change::set_access, path, folder, flags))

int truncate(const char* path, off_t size) noexcept {
    if (const auto answer = answer_as_sysfs(Change::set_size, AT_FDCWD, path)) return *answer;
    return observe_as(SYS_truncate, SOFTHCA_NEXT(truncate), path, size);
}

}  // extern "C"
}  // namespace softhca::shim
