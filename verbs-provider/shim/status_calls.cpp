// The interposed calls that ask about a file.

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "verbs-provider/shim/library_checks.hpp"
#include "verbs-provider/shim/next.hpp"
#include "verbs-provider/shim/redirection.hpp"
#include "verbs-provider/shim/stand_in.hpp"

namespace softhca::shim {
namespace {

constexpr mode_t node_mode = S_IFCHR | DEFFILEMODE;

// A node is a plain file in the tree, and a pipe once open. Both pass for character devices.
template <typename Mode>
void disguise(const Target& target, Mode& mode) {
    if (kind_of_mode(mode)) {
        mode = node_mode;
    } else if (!target.node.empty() && S_ISREG(mode)) {
        mode = node_mode;
        if (const NodeKind* kind = kind_of_node(target.node)) kind->noticed();
    }
}

template <typename Stat>
int stat_target(int folder, const char* path, struct stat* status, Stat stat_file) {
    return with_target(folder, path, [=](const Target& target) {
        const int result = stat_file(target.path, status);
        if (result == 0) disguise(target, status->st_mode);
        return result;
    });
}

// Whoever can see a node may read and write it.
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
        return SOFTHCA_NEXT(fstatat)(folder, file, result, flags);
    });
}

int fstat(int descriptor, struct stat* status) noexcept {
    const int result = SOFTHCA_NEXT(fstat)(descriptor, status);
    if (result == 0) disguise(Target{}, status->st_mode);
    return result;
}

int statx(int folder, const char* path, int flags, unsigned mask, struct statx* status) noexcept {
    return with_target(folder, path, [=](const Target& target) {
        const int result = SOFTHCA_NEXT(statx)(folder, target.path, flags, mask, status);
        if (result == 0) disguise(target, status->stx_mode);
        return result;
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
