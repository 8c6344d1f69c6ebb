#include "verbs-provider/cm/node.hpp"

#include <atomic>

#include "verbs-provider/boundary/c_boundary.hpp"

namespace softhca::provider::cm {
namespace {

/// Made with the first channel. Never destroyed, since its thread may outlive main().
std::atomic<device::cm::Manager*> the_manager;
device::ProcessState* the_process_state;
/// The pipe of the first channel, which librdmacm opens as it starts, to probe for AF_IB. The
/// program has not made those calls, so no fault counts them.
std::atomic<ino_t> probing_pipe = 0;

device::cm::Manager& start_manager(device::ProcessState& process_state) {
    static std::once_flag once;
    std::call_once(once, [&] {
        the_process_state = &process_state;
        the_manager = new device::cm::Manager(process_state);
        static constexpr device::ForkHandler fork_handler{
            .mutex = &device::cm::cm_mutex, .in_child = []() REQUIRES(device::cm::cm_mutex) {
                the_manager.load()->after_fork_in_child();
            }};
        set_fork_handler(device::ForkStage::cm, fork_handler);
        process_state.config().add_observer([](const fabric::DeviceView::Device& device,
                                               const fabric::Condition& before,
                                               const fabric::Condition& now) {
            at_c_boundary(device.name, "rdma_cm",
                          [&] { the_manager.load()->note_condition(device.adapter, before, now); });
        });
    });
    return *the_manager;
}

}  // namespace

int open_channel(device::ProcessState& process_state) noexcept {
    return as_system_call("rdma_create_event_channel", [&] {
        const bool is_probe = probing_pipe == 0;
        if (!is_probe) process_state.check_call("rdma_create_event_channel");
        process_state.hold_ports();
        const int channel = start_manager(process_state).open_channel().release();
        if (is_probe) probing_pipe = device::cm::pipe_of(channel);
        return channel;
    });
}

void check_call(std::string_view call, ino_t pipe) {
    if (pipe != probing_pipe) the_process_state->check_call(call);
}

CommandResult begin_command(int channel, ino_t pipe, const void* data, std::size_t size) noexcept {
    device::cm::Manager* manager = the_manager;
    if (manager == nullptr) return {.error = EINVAL};
    if (const int error =
            at_c_boundary("softhca", "rdma_cm", [] { the_process_state->hold_ports(); }))
        return {.error = error};
    return execute(*manager, channel, pipe, data, size);
}

void note_new_session() noexcept {
    if (device::cm::Manager* manager = the_manager) {
        at_c_boundary("softhca", "rdma_cm", [&] {
            manager->daemonise();
            the_process_state->hold_ports();
        });
    }
}

}  // namespace softhca::provider::cm
