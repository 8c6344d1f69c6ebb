#include "verbs-provider/shim/sysfs/writes.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "verbs-provider/shim/provider/provider.hpp"
#include "verbs-provider/shim/support/next.hpp"
#include "verbs-provider/shim/sysfs/redirection.hpp"
#include "verbs-provider/shim/sysfs/snapshots.hpp"

namespace softhca::shim {
namespace {

/// `path`, spelled so that it no longer depends on `folder`.
Path<PATH_MAX> spell(int folder, std::string_view path) {
    Path<PATH_MAX> spelled;
    if (!path.starts_with('/'))
        (spelled += folder == AT_FDCWD ? "." : link_to(folder).view()) += "/";
    spelled += path;
    return spelled;
}

bool resolve(const Path<PATH_MAX>& spelled, std::array<char, PATH_MAX>& canonical) {
    return spelled.valid() && SOFTHCA_NEXT(realpath)(spelled.c_str(), canonical.data());
}

/// Any other fabric's tree is only files to this program, which may be cleaning them up.
bool is_in_own_tree(const char* canonical_path) {
    if (!is_in_tree(canonical_path)) return false;
    const char* fabric = std::getenv("SOFTHCA_FABRIC");
    if (!fabric) return true;
    const std::string_view whole = canonical_path;
    Path<PATH_MAX> holder;
    holder += whole.substr(0, whole.rfind("softhca.d/sysfs-"));
    struct stat own {};
    struct stat found {};
    return SOFTHCA_NEXT(stat)(fabric, &own) == 0 &&
           SOFTHCA_NEXT(stat)(holder.c_str(), &found) == 0 && own.st_dev == found.st_dev &&
           own.st_ino == found.st_ino;
}

/// Whether the folder that holds `path` is in the tree, or with `follows`, what `path` leads to.
[[gnu::noinline]] bool lies_in_own_tree(int folder, std::string_view path, bool follows,
                                        std::string_view ending = "") {
    const KeepErrno keep_errno;
    while (path.ends_with('/')) path.remove_suffix(1);
    if (path.empty()) return false;
    Path<PATH_MAX> spelled = spell(folder, path);
    if (!follows) spelled.go_up();
    std::array<char, PATH_MAX> canonical{};
    return resolve(spelled, canonical) && std::string_view(canonical.data()).ends_with(ending) &&
           is_in_own_tree(canonical.data());
}

int answer_within_tree(Change change, int folder, const char* path) {
    struct stat status {};
    const bool exists = SOFTHCA_NEXT(fstatat)(folder, path, &status, AT_SYMLINK_NOFOLLOW) == 0;
    const bool is_root = geteuid() == 0;
    const int refusal = is_root ? EPERM : EACCES;
    switch (change) {
    case Change::add: return fail(exists ? EEXIST : refusal);
    case Change::add_file: return fail(EACCES);
    case Change::remove: return fail(exists ? refusal : ENOENT);
    case Change::replace: return fail(refusal);
    case Change::set_access: return fail(exists ? EPERM : ENOENT);
    case Change::set_size: break;
    }
    if (!S_ISREG(status.st_mode)) return fail(EISDIR);  // every link leads to a folder
    return is_root ? 0 : fail(EACCES);                  // sysfs ignores the size
}

}  // namespace

std::optional<int> answer_as_sysfs(Change change, int folder, const char* path, int flags) {
    const bool follows = (change == Change::set_access || change == Change::set_size) &&
                         (flags & AT_SYMLINK_NOFOLLOW) == 0;
    std::optional<int> answer;
    with_target(folder, path, [&](const Target& target) {
        if (may_lie_in_tree(folder, target.path) && lies_in_own_tree(folder, target.path, follows))
            answer = answer_within_tree(change, folder, target.path);
        return 0;
    });
    return answer;
}

bool is_open_in_own_tree(int descriptor) {
    return (!inside_provider() && is_snapshot(descriptor)) ||
           (may_lie_in_tree(descriptor, ".") &&
            lies_in_own_tree(AT_FDCWD, link_to(descriptor).view(), true));
}

bool lies_in_own_folder(int folder, const char* path, std::string_view place) {
    return lies_in_own_tree(folder, path, false, place);
}

bool may_lie_in_tree(int folder, const char* path) {
    if (is_probe(path) || inside_provider()) return false;
    if (is_in_tree(path)) return true;
    if (*path == '/') return false;
    FolderName name{};
    const long size = name_folder(folder, name);
    // A name that does not fit may hold anything.
    return size < 0 ? size == -ERANGE : size + 1 >= std::ssize(name) || is_in_tree(name.data());
}

WriteTarget::WriteTarget(int folder, const char* path) {
    const KeepErrno keep_errno;
    Path<PATH_MAX> spelled = spell(folder, path);
    const bool exists = resolve(spelled, canonical_);
    if (!exists) spelled.go_up();  // sysfs lets nobody create a file either
    if ((!exists && !resolve(spelled, canonical_)) || !is_in_tree(canonical_.data())) return;

    const std::string_view whole = canonical_.data();
    if (exists && whole.find("/dev/infiniband/") != whole.npos) return;
    const bool is_settable = exists && whole.ends_with("/node_desc") && geteuid() == 0;
    kind_ = is_settable ? Kind::node_description : Kind::refused;
}

}  // namespace softhca::shim
