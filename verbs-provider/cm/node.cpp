#include "verbs-provider/cm/node.hpp"

#include <pthread.h>

#include <atomic>

#include "verbs-provider/boundary/c_boundary.hpp"
#include "verbs-provider/cm/commands.hpp"

namespace softhca::provider::cm {
namespace {

/// Made with the first channel. Never destroyed, since its thread may outlive main().
std::atomic<device::cm::Manager*> the_manager;
device::Attachment* the_attachment;

device::cm::Manager& start_manager(device::Attachment& attachment) {
    static std::once_flag once;
    std::call_once(once, [&] {
        the_attachment = &attachment;
        the_manager = new device::cm::Manager(attachment);
        attachment.observe([](const device::View::Device& device, const device::Condition& before,
                              const device::Condition& now) {
            at_edge(device.name, "rdma_cm",
                    [&] { the_manager.load()->note_condition(device.adapter, before, now); });
        });
    });
    return *the_manager;
}

}  // namespace

void prepare_for_forks() {
    static constinit thread_local device::cm::Manager* held = nullptr;
    const auto hold = [] {
        held = the_manager;
        if (held != nullptr) held->before_fork();
    };
    pthread_atfork(
        hold,
        [] {
            if (held != nullptr) held->after_fork_in_parent();
        },
        [] {
            if (held != nullptr) held->after_fork_in_child();
        });
}

int open_channel(device::Attachment& attachment) noexcept {
    int channel = -1;
    const int error = at_edge("softhca", "rdma_create_event_channel", [&] {
        attachment.hold_ports();
        channel = start_manager(attachment).open_channel().release();
    });
    return error != 0 ? -error : channel;
}

Progress begin_command(int channel, ino_t pipe, const void* data, std::size_t size) noexcept {
    device::cm::Manager* manager = the_manager;
    if (manager == nullptr) return {.error = EINVAL};
    if (const int error = at_edge("softhca", "rdma_cm", [] { the_attachment->hold_ports(); }))
        return {.error = error};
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
