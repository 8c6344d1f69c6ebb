// The rdma_cm node. Each open of it is an event channel, whose commands the provider executes.

#include <unistd.h>

#include "verbs-provider/shim/nodes/node_kind.hpp"
#include "verbs-provider/shim/provider/provider.hpp"
#include "verbs-provider/shim/support/next.hpp"

namespace softhca::shim {
namespace {

int open_rdma_cm(std::string_view /*name*/, int /*flags*/) {
    return fail_if_negative(call_provider(&ProviderHooks::open_cm_channel));
}

// This hook is a cancellation point, and a cancelled thread would skip call_provider's clean-up.
ssize_t write_rdma_cm(int channel, ino_t pipe, const void* data, std::size_t size) {
    const int errno_before = errno;
    if (const int error = current_hooks().write_cm_command(channel, pipe, data, size))
        return fail(error);
    errno = errno_before;
    return static_cast<ssize_t>(size);
}

}  // namespace

constinit const NodeKind rdma_cm_node{
    .name_prefix = "rdma_cm", .open = open_rdma_cm, .write = write_rdma_cm};

// The provider is told of a new session, because a server that has daemonised may only poll its
// channel from then on, and must still be listening.
extern "C" {

pid_t setsid() noexcept {
    const pid_t session = SOFTHCA_NEXT(setsid)();
    if (session >= 0) call_provider<current_hooks>(&ProviderHooks::note_new_session);
    return session;
}

int daemon(int keep_folder, int keep_output) noexcept {
    const os::SignalDeferral deferral(&this_thread);  // as for fork
    const int result = SOFTHCA_NEXT(daemon)(keep_folder, keep_output);
    if (result == 0) call_provider<current_hooks>(&ProviderHooks::note_new_session);
    return result;
}

}  // extern "C"
}  // namespace softhca::shim
