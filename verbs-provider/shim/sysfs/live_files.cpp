#include "verbs-provider/shim/sysfs/live_files.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <climits>
#include <cstring>

#include "verbs-provider/boundary/live_names.hpp"
#include "verbs-provider/shim/provider/provider.hpp"
#include "verbs-provider/shim/support/errors.hpp"
#include "verbs-provider/shim/support/next.hpp"
#include "verbs-provider/shim/support/path.hpp"
#include "verbs-provider/shim/sysfs/redirection.hpp"
#include "verbs-provider/shim/sysfs/snapshots.hpp"

namespace softhca::shim {
namespace {

// These return 0 or the errno.

int make_snapshot(int descriptor, const char* attribute) {
    const int error = refresh_attribute(descriptor, attribute);
    note_if_snapshot(descriptor);
    return error;
}

// Out of line, so that only these files need its stack.
[[gnu::noinline]] int refresh_if_in_tree(int descriptor) {
    const KeepErrno keep_errno;
    std::array<char, PATH_MAX> path;
    const long size =
        SOFTHCA_NEXT(readlink)(link_to(descriptor).c_str(), path.data(), path.size() - 1);
    // The daemon may have replaced the file since the program got an O_PATH descriptor for it.
    constexpr std::string_view replaced = " (deleted)";
    std::string_view link(path.data(), std::max(size, 0L));
    if (link.ends_with(replaced)) link.remove_suffix(replaced.size());
    path[link.size()] = '\0';
    return is_in_tree(path.data()) ? make_snapshot(descriptor, path.data()) : 0;
}

/// As by /dev/fd/5, /dev/stdin, /proc/1234/fd/5, or just 5 within such a folder.
bool may_reopen(const char* path) {
    const bool is_number = path[std::strspn(path, "0123456789")] == '\0';
    return (is_number || std::strstr(path, "/fd/") || std::strcmp(path, "/dev/stdin") == 0) &&
           !inside_provider();
}

int refresh_opened(int descriptor, const char* path) {
    const bool is_reopened = may_reopen(path);
    if (is_reopened) note_if_snapshot(descriptor);
    return is_reopened || may_be_live(path) ? refresh_if_in_tree(descriptor) : 0;
}

int unless_failed(int descriptor, int error) {
    if (!error) return descriptor;
    close(descriptor);
    return fail(error);
}

FILE* unless_failed(FILE* stream, int error) {
    if (!error) return stream;
    std::fclose(stream);
    return fail<FILE*>(error);
}

}  // namespace

// After `cd`, or in a walk like that of `grep -r`, a file's name is all that there is to go by.
bool may_be_live(const char* path) {
    return (*path != '/' || may_be_ours(path)) && has_live_name(path) && !inside_provider();
}

int refreshed(int descriptor, const char* path) {
    if (descriptor < 0) return descriptor;
    return unless_failed(descriptor, refresh_opened(descriptor, path));
}

// freopen takes a null path.
FILE* refreshed(FILE* stream, const char* path) {
    if (!stream || !path) return stream;
    return unless_failed(stream, refresh_opened(fileno(stream), path));
}

int refreshed_as(int descriptor, const char* attribute) {
    if (descriptor < 0) return descriptor;
    return unless_failed(descriptor, make_snapshot(descriptor, attribute));
}

FILE* refreshed_as(FILE* stream, const char* attribute) {
    return stream ? unless_failed(stream, make_snapshot(fileno(stream), attribute)) : nullptr;
}

}  // namespace softhca::shim
