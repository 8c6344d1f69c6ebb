#pragma once

#include <climits>
#include <optional>

#include "verbs-provider/shim/support/errors.hpp"
#include "verbs-provider/shim/support/path.hpp"
#include "verbs-provider/shim/sysfs/live_files.hpp"

// Nothing is ever written into the tree itself. Its files' modes cannot stop root, whom sysfs also
// refuses. So opening for writing is judged before the file can be truncated.
namespace softhca::shim {

/// A quick test that nearly every other path fails. `path` has been redirected already.
bool may_lie_in_tree(int folder, const char* path);

/// What a call does to a path, other than opening it.
enum class Change { add, add_file, remove, replace, set_access, set_size };

/// What sysfs would answer: 0, or -1 with errno. Nothing if the path is not in the tree.
std::optional<int> answer_as_sysfs(Change change, int folder, const char* path, int flags = 0);

bool is_open_in_own_tree(int descriptor);

/// Whether the folder that holds `path` is the one at `place` in the tree.
bool lies_in_own_folder(int folder, const char* path, std::string_view place);

class WriteTarget {
public:
    enum class Kind { outside_tree, refused, node_description };

    WriteTarget(int folder, const char* path);

    Kind kind() const { return kind_; }
    const char* canonical_path() const { return canonical_.data(); }

private:
    Kind kind_ = Kind::outside_tree;
    std::array<char, PATH_MAX> canonical_{};
};

// Out of line, so that only these paths need its stack.
template <typename Open>
[[gnu::noinline]] auto open_near_tree(int folder, const char* path, Open open_file) {
    const WriteTarget target(folder, path);
    if (target.kind() == WriteTarget::Kind::outside_tree) return open_file(path);
    if (target.kind() == WriteTarget::Kind::refused) return fail<decltype(open_file(path))>(EACCES);
    // The provider puts the adapter's own file in its place.
    return refreshed_as(open_file("/dev/null"), target.canonical_path());
}

/// Returns `open_file(path)`, or does what sysfs would.
template <typename Open>
auto open_for_writing(int folder, const char* path, Open open_file) {
    return may_lie_in_tree(folder, path) ? open_near_tree(folder, path, open_file)
                                         : open_file(path);
}

}  // namespace softhca::shim
