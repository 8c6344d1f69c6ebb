#include "verbs-provider/shim/live_files.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <climits>

#include "verbs-provider/live_names.hpp"
#include "verbs-provider/shim/guest.hpp"
#include "verbs-provider/shim/next.hpp"
#include "verbs-provider/shim/path.hpp"
#include "verbs-provider/shim/provider.hpp"
#include "verbs-provider/shim/redirection.hpp"

namespace softhca::shim {
namespace {

// Returns 0 or the errno. Out of line, so that only these files need its stack.
[[gnu::noinline]] int refresh_if_in_tree(int descriptor) {
    const KeepErrno keep_errno;
    std::array<char, PATH_MAX> path;
    const long size =
        SOFTHCA_NEXT(readlink)(link_to(descriptor).c_str(), path.data(), path.size() - 1);
    path[std::max(size, 0L)] = '\0';
    return is_in_tree(path.data()) ? refresh_attribute(descriptor, path.data()) : 0;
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
    if (descriptor < 0 || !may_be_live(path)) return descriptor;
    return unless_failed(descriptor, refresh_if_in_tree(descriptor));
}

// freopen takes a null path.
FILE* refreshed(FILE* stream, const char* path) {
    if (!stream || !path || !may_be_live(path)) return stream;
    return unless_failed(stream, refresh_if_in_tree(fileno(stream)));
}

int refreshed_as(int descriptor, const char* attribute) {
    if (descriptor < 0) return descriptor;
    return unless_failed(descriptor, refresh_attribute(descriptor, attribute));
}

FILE* refreshed_as(FILE* stream, const char* attribute) {
    return stream ? unless_failed(stream, refresh_attribute(fileno(stream), attribute)) : nullptr;
}

}  // namespace softhca::shim
