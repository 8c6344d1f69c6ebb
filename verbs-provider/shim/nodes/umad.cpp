// The umad and issm nodes. The provider executes their calls, but a program waits in the pipe's own
// read and poll, so O_NONBLOCK, signals and cancellation have their usual effects.

#include <atomic>

#include "fabric/ipc/mad_doorbell.hpp"
#include "verbs-provider/shim/nodes/node_kind.hpp"
#include "verbs-provider/shim/provider/provider.hpp"

namespace softhca::shim {
namespace {

std::atomic<bool> has_opened_umad;

int open_umad(std::string_view name, int flags) {
    has_opened_umad = true;
    return fail_if_negative(call_provider(&ProviderHooks::open_mad_node, name, flags));
}

ssize_t write_umad(int reader, ino_t pipe, const void* data, std::size_t size) {
    return fail_if_negative(
        call_provider<current_hooks>(&ProviderHooks::write_mad_node, reader, pipe, data, size));
}

int ioctl_umad(int reader, ino_t pipe, unsigned long request, void* argument) {
    return fail_if_negative(call_provider<current_hooks>(&ProviderHooks::control_mad_node, reader,
                                                         pipe, request, argument));
}

/// Whether a read may have been of an umad node, which gives a doorbell byte, or end of file if the
/// daemon has gone.
bool may_be_from_umad(ssize_t count, const void* data, std::size_t size) {
    if (count > 1 || count < 0 || size == 0) return false;
    if (!has_opened_umad.load(std::memory_order_relaxed) || inside_provider) return false;
    return count == 0 || *static_cast<const char*>(data) == fabric::mad::doorbell;
}

}  // namespace

constinit const NodeKind umad_node{
    .name_prefix = "umad", .open = open_umad, .write = write_umad, .ioctl = ioctl_umad};
constinit const NodeKind issm_node{.name_prefix = "issm", .open = open_umad};

std::optional<ssize_t> finish_umad_read(int descriptor, void* data, std::size_t size,
                                        ssize_t count) {
    ino_t pipe = 0;
    if (!may_be_from_umad(count, data, size) || kind_of_descriptor(descriptor, pipe) != &umad_node)
        return count;
    const ssize_t result =
        call_provider<current_hooks>(&ProviderHooks::read_mad_node, descriptor, pipe, data, size);
    return result == 0 ? std::nullopt : std::optional(fail_if_negative(result));
}

}  // namespace softhca::shim
