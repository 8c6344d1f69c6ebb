// librdmacm's event channels. The provider does the work.

#include <unistd.h>

#include "verbs-provider/shim/nodes/node_kind.hpp"
#include "verbs-provider/shim/provider/provider.hpp"
#include "verbs-provider/shim/support/errors.hpp"
#include "verbs-provider/shim/support/next.hpp"
#include "verbs-provider/shim/support/thread_state.hpp"

namespace softhca::shim {
namespace {

int open_rdma_cm(std::string_view /*name*/, int /*flags*/) {
    const int channel = open_cm_channel();
    return channel < 0 ? fail(-channel) : channel;
}

ssize_t write_rdma_cm(int channel, ino_t pipe, const void* data, std::size_t size) {
    const int error = write_cm_command(channel, pipe, data, size);
    return error != 0 ? fail(error) : static_cast<ssize_t>(size);
}

}  // namespace

constinit const NodeKind rdma_cm_node{
    .name_prefix = "rdma_cm",
    .noticed = [] {},
    .open = open_rdma_cm,
    .write = write_rdma_cm,
    .ioctl = [](int, ino_t, unsigned long, void*) { return fail(ENOTTY); },
};

// A server that has daemonised may do nothing but poll its channel, and must still be listening.
extern "C" {

pid_t setsid() noexcept {
    const pid_t session = SOFTHCA_NEXT(setsid)();
    if (session >= 0) note_new_session();
    return session;
}

int daemon(int keep_folder, int keep_output) noexcept {
    const os::SignalDeferral deferral(&this_thread);  // as for fork
    const int result = SOFTHCA_NEXT(daemon)(keep_folder, keep_output);
    if (result == 0) note_new_session();
    return result;
}

}  // extern "C"
}  // namespace softhca::shim
