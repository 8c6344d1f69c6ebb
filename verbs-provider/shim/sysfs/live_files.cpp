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
    const int error = call_provider(&ProviderHooks::refresh_attribute, descriptor, attribute);
    note_if_snapshot(descriptor);
    return error;
}

// Out of line, so that other files do not pay for its large stack frame.
[[gnu::noinline]] int refresh_if_in_tree(int descriptor) {
    const KeepErrno keep_errno;
    std::array<char, PATH_MAX> path;
    const long size =
        SOFTHCA_NEXT(readlink)(link_to(descriptor).c_str(), path.data(), path.size() - 1);
    // The daemon may have replaced the file since the program got an O_PATH descriptor for it.
    path[without_deleted_suffix(std::string_view(path.data(), std::max(size, 0L))).size()] = '\0';
    return is_in_tree(path.data()) ? make_snapshot(descriptor, path.data()) : 0;
}

/// Whether the path may name an open descriptor: /dev/fd/5, /dev/stdin, /proc/1234/fd/5, or just 5
/// within such a folder.
bool may_reopen(const char* path) {
    const bool is_number = path[std::strspn(path, "0123456789")] == '\0';
    return (is_number || std::strstr(path, "/fd/") || std::strcmp(path, "/dev/stdin") == 0) &&
           !inside_provider;
}

int refresh_opened(int descriptor, const char* path) {
    const bool is_reopened = may_reopen(path);
    if (is_reopened && note_if_snapshot(descriptor)) return 0;
    return is_reopened || may_be_live(path) ? refresh_if_in_tree(descriptor) : 0;
}

int close_on_error(int descriptor, int error) {
    if (!error) return descriptor;
    close(descriptor);
    return fail(error);
}

FILE* close_on_error(FILE* stream, int error) {
    if (!error) return stream;
    std::fclose(stream);
    return fail<FILE*>(error);
}

}  // namespace

// After `cd`, or in a walk like that of `grep -r`, the path is relative, and only the file's name
// shows that it may be live.
bool may_be_live(const char* path) {
    return (*path != '/' || may_be_ours(path)) && has_live_name(path) && !inside_provider;
}

int refreshed(int descriptor, const char* path) {
    if (descriptor < 0) return descriptor;
    return close_on_error(descriptor, refresh_opened(descriptor, path));
}

// freopen takes a null path.
FILE* refreshed(FILE* stream, const char* path) {
    if (!stream || !path) return stream;
    return close_on_error(stream, refresh_opened(fileno(stream), path));
}

int refreshed_as(int descriptor, const char* attribute) {
    if (descriptor < 0) return descriptor;
    return close_on_error(descriptor, make_snapshot(descriptor, attribute));
}

FILE* refreshed_as(FILE* stream, const char* attribute) {
    return stream ? close_on_error(stream, make_snapshot(fileno(stream), attribute)) : nullptr;
}

}  // namespace softhca::shim
