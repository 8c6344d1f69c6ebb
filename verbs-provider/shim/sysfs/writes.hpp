#pragma once

#include <climits>
#include <optional>

#include "verbs-provider/shim/support/errors.hpp"
#include "verbs-provider/shim/support/path.hpp"
#include "verbs-provider/shim/sysfs/live_files.hpp"

// Keeps programs from changing the tree. File modes would not stop root, whom sysfs also refuses.
// So the shim checks each open for writing before the file can be truncated.
namespace softhca::shim {

/// A cheap filter for paths that may lie in the tree. `path` has been redirected already.
bool may_lie_in_tree(int folder, const char* path);

/// What a call does to a path, other than opening it.
enum class Change { add, add_file, remove, replace, set_access, set_size };

/// What sysfs would answer: 0, or -1 with errno. Empty if the path is not in the tree.
std::optional<int> answer_as_sysfs(Change change, int folder, const char* path, int flags = 0);

bool is_open_in_own_tree(int descriptor);

/// Whether the folder that holds `path` is in this fabric's tree, and its path ends with `ending`.
/// With `follows`, the question is about the file that `path` leads to.
bool lies_in_own_tree(int folder, std::string_view path, bool follows,
                      std::string_view ending = "");

enum class WriteTarget { outside_tree, refused, node_description };

/// Decides what opening `path` for writing would mean. It also finds the canonical path.
WriteTarget classify_write(int folder, const char* path, std::array<char, PATH_MAX>& canonical);

// Out of line, so that other paths do not pay for its large stack frame.
template <typename Open>
[[gnu::noinline]] auto open_near_tree(int folder, const char* path, Open open_file) {
    std::array<char, PATH_MAX> canonical{};
    const WriteTarget target = classify_write(folder, path, canonical);
    if (target == WriteTarget::outside_tree) return open_file(path);
    if (target == WriteTarget::refused) return fail<decltype(open_file(path))>(EACCES);
    // The provider replaces this descriptor by one for the file that holds the description.
    return refreshed_as(open_file("/dev/null"), canonical.data());
}

/// Returns `open_file(path)`, or does what sysfs would.
template <typename Open>
auto open_for_writing(int folder, const char* path, Open open_file) {
    return may_lie_in_tree(folder, path) ? open_near_tree(folder, path, open_file)
                                         : open_file(path);
}

}  // namespace softhca::shim
