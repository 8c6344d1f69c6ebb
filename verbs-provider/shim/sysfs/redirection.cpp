#include "verbs-provider/shim/sysfs/redirection.hpp"

#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <cstring>

#include "verbs-provider/shim/nodes/node_kind.hpp"
#include "verbs-provider/shim/provider/provider.hpp"
#include "verbs-provider/shim/support/next.hpp"
#include "verbs-provider/shim/sysfs/writes.hpp"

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

/// Spares a walk like that of `find` the cost of naming each of its folders through /proc.
bool may_hold_entrances(int folder) {
    const KeepErrno keep_errno;
    const auto file_system_of = [](int start, const char* path) {
        struct stat status {};
        SOFTHCA_NEXT(syscall)(SYS_newfstatat, start, path, &status, AT_EMPTY_PATH);
        return status.st_dev;
    };
    static constinit std::atomic<dev_t> sysfs = 0;
    static constinit std::atomic<dev_t> nodes = 0;
    if (nodes == 0) {
        sysfs = file_system_of(AT_FDCWD, "/sys/class");
        nodes = file_system_of(AT_FDCWD, "/dev");
    }
    const dev_t own = file_system_of(folder, "");
    return own == sysfs || own == nodes;
}

const char* last_name(const char* path) {
    const char* slash = std::strrchr(path, '/');
    return slash ? slash + 1 : path;
}

}  // namespace

// Raw system calls, since these must not come back into the shim, or allocate.
long name_folder(int folder, FolderName& name) {
    const KeepErrno keep_errno;
    const std::size_t room = name.size() - 1;
    const auto call = SOFTHCA_NEXT(syscall);
    const long size = folder == AT_FDCWD ? call(SYS_getcwd, name.data(), room)
                                         : call(SYS_readlinkat, AT_FDCWD, link_to(folder).c_str(),
                                                name.data(), room);
    return size < 0 ? -errno : size;
}

bool is_in_tree(const char* path) {
    return std::strstr(path, "softhca.d/sysfs-") != nullptr;
}

bool is_probe(const char* path) {
    // libc declares paths non-null, so a plain test would be dropped.
    const volatile auto address = reinterpret_cast<std::intptr_t>(path);
    return address > -4096 && address < 4096;
}

bool may_be_ours(const char* path) {
    if (is_probe(path)) return false;
    const bool may_be_node = *path != '/' && kind_of_node(last_name(path));
    return (may_be_node || std::strstr(path, "infiniband") || std::strstr(path, "rdma_cm")) &&
           !inside_provider();
}

bool is_node_in_tree(int folder, const char* path) {
    return kind_of_node(last_name(path)) && may_lie_in_tree(folder, path) &&
           lies_in_own_folder(folder, path, node_folder);
}

std::span<const std::string_view> entrances_in(int folder, const char* path) {
    using namespace std::string_view_literals;
    static constexpr std::array in_class{"infiniband"sv, "infiniband_mad"sv, "infiniband_verbs"sv};
    static constexpr std::array in_misc{"rdma_cm"sv};
    static constexpr std::array in_dev{"infiniband"sv};
    if (inside_provider() || (folder != AT_FDCWD && *path != '/' && !may_hold_entrances(folder)))
        return {};
    Approach place;
    if (*path != '/' && !start_at(place, folder)) return {};
    if (walk(place, path) || !place.valid()) return {};
    if (place.view() == "/sys/class") return in_class;
    if (place.view() == "/sys/class/misc") return in_misc;
    if (place.view() == "/dev") return in_dev;
    return {};
}

Path<PATH_MAX> outside_tree(const char* path) {
    const char* root = sysfs_root();
    std::string_view rest = path;
    Path<PATH_MAX> outside;
    if (root && rest.starts_with(root)) {
        rest.remove_prefix(std::strlen(root));
        if (!rest.starts_with(node_folder)) outside += sysfs_mount;
    }
    outside += rest;
    return outside;
}

Redirection::Redirection(int folder, const char* path) : target_{path} {
    Approach place;
    const char* rest = *path == '/' || start_at(place, folder) ? walk(place, path) : nullptr;
    if (rest) {
        enter(place.view(), rest);
    } else if (is_node_in_tree(folder, path)) {
        target_.node = last_name(path);
    }
    if (!target_.node.empty() && is_removed_node(target_.node)) error_ = ENOENT;
}

void Redirection::enter(std::string_view entrance, const char* rest) {
    const char* root = sysfs_root();
    if (!root) {
        error_ = ENOENT;
        return;
    }
    if (entrance.starts_with(sysfs_mount)) entrance.remove_prefix(sysfs_mount.size());
    ((in_tree_ += root) += entrance) += rest;
    if (!in_tree_.valid()) error_ = ENAMETOOLONG;
    target_ = {.path = in_tree_.c_str(), .redirected = true};
    if (entrance == node_folder && *rest) target_.node = last_name(rest);
}

}  // namespace softhca::shim
