#include "verbs-provider/cm/node.hpp"

#include <pthread.h>

#include <atomic>

#include "verbs-provider/cm/commands.hpp"
#include "verbs-provider/edge.hpp"

namespace softhca::provider::cm {
namespace {

/// Made with the first channel. Never destroyed, since its thread may outlive main().
std::atomic<device::cm::Manager*> the_manager;
device::Attachment* the_attachment;

device::cm::Manager& start_manager(device::Attachment& attachment) {
    static std::once_flag once;
    std::call_once(once, [&] {
        the_attachment = &attachment;
        the_manager = new device::cm::Manager(attachment.settings(), attachment.view());
        pthread_atfork([] { the_manager.load()->before_fork(); },
                       [] { the_manager.load()->after_fork_in_parent(); },
                       [] { the_manager.load()->after_fork_in_child(); });
    });
    return *the_manager;
}

}  // namespace

int open_channel(device::Attachment& attachment) noexcept {
    int channel = -1;
    const int error = at_edge("softhca", "rdma_create_event_channel", [&] {
        attachment.hold_ports();
        channel = start_manager(attachment).open_channel().release();
    });
    return error != 0 ? -error : channel;
}

int write_command(int channel, ino_t pipe, const void* data, std::size_t size) {
    device::cm::Manager* manager = the_manager;
    if (manager == nullptr) return EINVAL;
    if (const int error = at_edge("softhca", "rdma_cm", [] { the_attachment->hold_ports(); }))
        return error;
    return execute(*manager, channel, pipe, data, size);
}

void note_new_session() noexcept {
    if (device::cm::Manager* manager = the_manager) {
        at_edge("softhca", "rdma_cm", [&] {
            manager->daemonise();
            the_attachment->hold_ports();
        });
    }
}

}  // namespace softhca::provider::cm
