#include "verbs-provider/shim/sysfs_writes.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "verbs-provider/shim/next.hpp"
#include "verbs-provider/shim/provider.hpp"
#include "verbs-provider/shim/redirection.hpp"

namespace softhca::shim {

bool may_lie_in_tree(int folder, const char* path) {
    // libc declares paths non-null, so a plain test would be dropped. freopen does take null.
    const char* const volatile unchecked = path;
    if (!unchecked || inside_provider()) return false;
    if (is_in_tree(path)) return true;
    if (*path == '/') return false;
    FolderName name{};
    const long size = name_folder(folder, name);
    // A name that does not fit may hold anything.
    return size < 0 ? size == -ERANGE : size + 1 >= std::ssize(name) || is_in_tree(name.data());
}

WriteTarget::WriteTarget(int folder, const char* path) {
    const KeepErrno keep_errno;
    Path<PATH_MAX> spelled;
    if (*path != '/') (spelled += folder == AT_FDCWD ? "." : link_to(folder).view()) += "/";
    spelled += path;
    const auto resolves = [&] {
        return spelled.valid() && SOFTHCA_NEXT(realpath)(spelled.c_str(), canonical_.data());
    };
    const bool exists = resolves();
    if (!exists) spelled.go_up();  // sysfs lets nobody create a file either
    if ((!exists && !resolves()) || !is_in_tree(canonical_.data())) return;

    const std::string_view whole = canonical_.data();
    if (exists && whole.find("/dev/infiniband/") != whole.npos) return;
    const bool is_settable = exists && whole.ends_with("/node_desc") && geteuid() == 0;
    kind_ = is_settable ? Kind::node_description : Kind::refused;
}

}  // namespace softhca::shim
