#include "verbs-provider/shim/nodes/node_kind.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <ctime>

#include "verbs-provider/shim/support/next.hpp"

namespace softhca::shim {
namespace {

constexpr std::array node_kinds{&uverbs_node, &rdma_cm_node, &umad_node, &issm_node};

// These bits mean nothing on a pipe, so nobody else sets them. The kind's index is added.
constexpr mode_t open_node_mode = S_IFIFO | S_ISUID | S_ISVTX | S_IRUSR | S_IWUSR;

int try_to_open(const NodeKind& kind, std::string_view name, int flags) {
    const NoCancellation no_cancellation;
    const auto index = std::find(node_kinds.begin(), node_kinds.end(), &kind) - node_kinds.begin();
    const int descriptor = kind.open(name, flags);
    if (descriptor >= 0) fchmod(descriptor, open_node_mode + static_cast<mode_t>(index));
    return descriptor;
}

}  // namespace

const NodeKind* kind_of_node(std::string_view name) {
    for (const NodeKind* kind : node_kinds) {
        if (name.starts_with(kind->name_prefix)) return kind;
    }
    return nullptr;
}

const NodeKind* kind_of_mode(mode_t mode) {
    const mode_t index = mode - open_node_mode;
    return index < node_kinds.size() ? node_kinds[index] : nullptr;
}

const NodeKind* kind_of_descriptor(int descriptor, ino_t& pipe) {
    const KeepErrno keep_errno;
    struct stat status {};
    // glibc's fstat goes by way of an empty path, which costs twice as much.
    if (SOFTHCA_NEXT(syscall)(SYS_fstat, descriptor, &status) != 0) return nullptr;
    pipe = status.st_ino;
    return kind_of_mode(status.st_mode);
}

int open_node(const NodeKind& kind, std::string_view name, int flags) {
    constexpr timespec pause{0, 50'000'000};
    for (;;) {
        const int descriptor = try_to_open(kind, name, flags);
        const bool is_busy = descriptor < 0 && errno == EAGAIN && &kind == &issm_node;
        if (!is_busy || (flags & O_NONBLOCK) || nanosleep(&pause, nullptr) < 0) return descriptor;
    }
}

}  // namespace softhca::shim
