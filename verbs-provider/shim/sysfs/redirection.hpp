#pragma once

#include <fcntl.h>

#include <array>
#include <climits>
#include <span>
#include <string_view>

#include "verbs-provider/shim/support/errors.hpp"
#include "verbs-provider/shim/support/path.hpp"

// Leads /sys/class/infiniband*, /sys/class/misc/rdma_cm and /dev/infiniband into softhca's tree.
namespace softhca::shim {

/// Whether it is a pointer such as null, 1 or -1, by which programs ask whether a call exists.
bool is_probe(const char* path);

/// A quick test that nearly every other path fails, probes included.
bool may_be_ours(const char* path);

/// Whether a path is spelled as one within a tree that the daemon has written.
bool is_in_tree(const char* path);

/// Whether a path leads to a node without passing /dev/infiniband, as it does from within there.
bool is_node_in_tree(int folder, const char* path);

/// The names that lead into the tree from the machine's own folder at `path`. Mostly none.
std::span<const std::string_view> entrances_in(int folder, const char* path);

/// Undoes a redirection, for a path that the program is to be shown.
Path<PATH_MAX> outside_tree(const char* path);

/// The way to one of our folders is short, so a longer one can be given up.
inline constexpr std::size_t longest_approach = 256;
using FolderName = std::array<char, longest_approach>;

/// Finds the path of a folder's descriptor, or of AT_FDCWD. Returns its size, or minus the errno.
long name_folder(int folder, FolderName& name);

/// Where a path really leads.
struct Target {
    const char* path;
    bool redirected = false;
    std::string_view node;  ///< The name within /dev/infiniband, if the path is there.
};

class Redirection {
public:
    /// `path` may be relative to `folder`, as for openat.
    Redirection(int folder, const char* path);
    Redirection(const Redirection&) = delete;

    /// Non-zero if the path is ours but leads nowhere. The machine's own files stay hidden.
    int error() const { return error_; }
    const Target& target() const { return target_; }

private:
    void enter(std::string_view entrance, const char* rest);

    Target target_;
    int error_ = 0;
    Path<PATH_MAX> in_tree_;
};

// Out of line, so that only these paths need its stack.
template <typename Call>
[[gnu::noinline]] auto call_redirected(int folder, const char* path, Call call) {
    const Redirection redirection(folder, path);
    if (redirection.error()) return fail<decltype(call(Target{}))>(redirection.error());
    return call(redirection.target());
}

/// Returns `call(target)`, for the target of `path`.
template <typename Call>
auto with_target(int folder, const char* path, Call call) {
    return may_be_ours(path) ? call_redirected(folder, path, call) : call(Target{path});
}

/// Returns `function(path, rest...)`, with the path redirected.
template <typename Function, typename... Rest>
auto redirect(Function function, const char* path, Rest... rest) {
    return with_target(AT_FDCWD, path,
                       [=](const Target& to) { return function(to.path, rest...); });
}

}  // namespace softhca::shim
