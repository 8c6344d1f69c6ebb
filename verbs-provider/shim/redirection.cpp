#include "verbs-provider/shim/redirection.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>

#include "verbs-provider/shim/provider.hpp"

namespace softhca::shim {
namespace {

constexpr std::string_view sysfs_mount = "/sys";
constexpr std::string_view node_folder = "/dev/infiniband";

using Approach = Path<longest_approach>;

bool is_entrance(std::string_view path) {
    return path.starts_with("/sys/class/infiniband") || path == "/sys/class/misc/rdma_cm" ||
           path == node_folder;
}

// Follows `path` from `place`, by its spelling alone. Stops at an entrance, and returns the rest.
const char* walk(Approach& place, const char* path) {
    while (*path) {
        path += std::strspn(path, "/");
        const std::string_view name(path, std::strcspn(path, "/"));
        path += name.size();
        if (name == "..") {
            place.go_up();
        } else if (!name.empty() && name != ".") {
            (place += "/") += name;
        }
        if (!place.valid()) return nullptr;
        if (is_entrance(place.view())) return path;
    }
    return nullptr;
}

bool start_at(Approach& place, int folder) {
    FolderName name{};
    const long size = name_folder(folder, name);
    if (size > 0 && std::string_view(name.data()) != "/") place += name.data();
    return size > 0;
}

}  // namespace

// Raw system calls, since these must not come back into the shim, or allocate.
long name_folder(int folder, FolderName& name) {
    const KeepErrno keep_errno;
    const std::size_t room = name.size() - 1;
    const long size = folder == AT_FDCWD ? syscall(SYS_getcwd, name.data(), room)
                                         : syscall(SYS_readlinkat, AT_FDCWD,
                                                   link_to(folder).c_str(), name.data(), room);
    return size < 0 ? -errno : size;
}

bool is_in_tree(const char* path) {
    return std::strstr(path, "softhca.d/sysfs-") != nullptr;
}

bool may_be_ours(const char* path) {
    // libc declares paths non-null, so a plain test would be dropped. Programs do probe with null.
    const char* const volatile unchecked = path;
    return unchecked && (std::strstr(path, "infiniband") || std::strstr(path, "rdma_cm")) &&
           !inside_provider();
}

Redirection::Redirection(int folder, const char* path) : target_{path} {
    Approach place;
    if (*path != '/' && !start_at(place, folder)) return;
    const char* rest = walk(place, path);
    if (!rest) return;

    const char* root = sysfs_root();
    if (!root) {
        error_ = ENOENT;
        return;
    }
    std::string_view entrance = place.view();
    if (entrance.starts_with(sysfs_mount)) entrance.remove_prefix(sysfs_mount.size());
    ((in_tree_ += root) += entrance) += rest;
    if (!in_tree_.valid()) error_ = ENAMETOOLONG;
    target_ = {.path = in_tree_.c_str(), .redirected = true};
    if (entrance == node_folder && *rest) target_.node = std::strrchr(rest, '/') + 1;
    if (!target_.node.empty() && is_removed_node(target_.node)) error_ = ENOENT;
}

}  // namespace softhca::shim
