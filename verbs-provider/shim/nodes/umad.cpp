// libibumad's nodes. The provider does the work, but a program waits in the pipe's own read and
// poll, so O_NONBLOCK, signals and cancellation have their usual effects.

#include <fcntl.h>
#include <unistd.h>

#include <atomic>

#include "fabric/ipc/mad_doorbell.hpp"
#include "verbs-provider/shim/nodes/node_kind.hpp"
#include "verbs-provider/shim/provider/provider.hpp"
#include "verbs-provider/shim/support/errors.hpp"
#include "verbs-provider/shim/support/next.hpp"
#include "verbs-provider/shim/sysfs/snapshots.hpp"

namespace softhca::shim {
namespace {

std::atomic<bool> has_opened_umad;

template <typename Result>
Result or_fail(Result result) {
    return result < 0 ? fail(static_cast<int>(-result)) : result;
}

int open_umad(std::string_view name, int flags) {
    has_opened_umad = true;
    return or_fail(open_mad_node(name, flags));
}

/// Whether a read's outcome could be an umad file's: its doorbell, or the end of its daemon.
bool may_be_from_umad(ssize_t count, const void* data, std::size_t size) {
    if (count > 1 || count < 0 || size == 0) return false;
    if (!has_opened_umad.load(std::memory_order_relaxed) || inside_provider()) return false;
    return count == 0 || *static_cast<const char*>(data) == device::mad::doorbell;
}

}  // namespace

constinit const NodeKind umad_node{
    .name_prefix = "umad",
    .noticed = [] {},
    .open = open_umad,
    .write = [](int reader, ino_t pipe, const void* data,
                std::size_t size) { return or_fail(write_mad_node(reader, pipe, data, size)); },
    .ioctl =
        [](int reader, ino_t pipe, unsigned long request, void* argument) {
            return or_fail(control_mad_node(reader, pipe, request, argument));
        },
};

constinit const NodeKind issm_node{
    .name_prefix = "issm",
    .noticed = [] {},
    .open = open_umad,
    .write = [](int, ino_t, const void*, std::size_t) { return fail<ssize_t>(EINVAL); },
    .ioctl = [](int, ino_t, unsigned long, void*) { return fail(ENOTTY); },
};

extern "C" ssize_t read(int descriptor, void* data, size_t size) {
    for (;;) {
        const ssize_t count = read_afresh(
            descriptor, current_offset, [=] { return SOFTHCA_NEXT(read)(descriptor, data, size); });
        ino_t pipe = 0;
        if (!may_be_from_umad(count, data, size) ||
            kind_of_descriptor(descriptor, pipe) != &umad_node)
            return count;
        if (const ssize_t result = read_mad_node(descriptor, pipe, data, size))
            return or_fail(result);
    }
}

}  // namespace softhca::shim
