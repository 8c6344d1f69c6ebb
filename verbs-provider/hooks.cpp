// The provider's entry points: how the shim finds it, and how libibverbs opens and queries a
// device.
#include "verbs-provider/boundary/hooks.hpp"

#include <algorithm>
#include <cstring>
#include <shared_mutex>

#include "device/memory/pinning/memory_observer.hpp"
#include "os/hidden_descriptors.hpp"
#include "os/log.hpp"
#include "os/race_detector.hpp"
#include "verbs-provider/cm/node.hpp"
#include "verbs-provider/cm/write.hpp"
#include "verbs-provider/discovery/gid_queries.hpp"
#include "verbs-provider/discovery/interfaces.hpp"
#include "verbs-provider/discovery/live_attributes.hpp"
#include "verbs-provider/library/driver.hpp"
#include "verbs-provider/mad/node.hpp"
#include "verbs-provider/strict/strict.hpp"
#include "verbs-provider/verbs/objects.hpp"

namespace softhca::provider {
namespace {

/// Null if the settings are wrong or the fabric is out of reach; the user has then been told.
device::Attachment* attachment() noexcept {
    // Never destroyed, since programs use their devices from destructors and exit handlers.
    static device::Attachment* const instance = at_edge("softhca", "no device", [] {
        os::start_hiding_descriptors();
        cm::prepare_for_forks();
        device::Settings settings = device::Settings::from_environment();
        os::set_verbosity(settings.verbosity);
        return std::make_unique<device::Attachment>(std::move(settings)).release();
    });
    return instance;
}

device::MemoryObserver& start(std::ptrdiff_t thread_state_offset) noexcept {
    static std::once_flag once;  // threads may race to load the provider
    std::call_once(once, [&] { os::ThreadState::offset = thread_state_offset; });
    return device::memory_observer();
}

void amend_interfaces(ifaddrs* list) noexcept {
    if (attachment() == nullptr) return;
    at_edge("softhca", "getifaddrs", [&] {
        // Never destroyed, since the program's lists point into it.
        static auto& interfaces =
            *std::make_unique<Interfaces>(attachment()->view(), list).release();
        interfaces.amend(list);
    });
}

const device::View::Device* find_device(std::string_view name) {
    if (attachment() == nullptr) return nullptr;
    const auto& devices = attachment()->view().devices;
    const auto found = std::ranges::find(devices, name, &device::View::Device::name);
    return found != devices.end() ? &*found : nullptr;
}

void* open_device(std::string_view name, ibv_context* context) {
    return at_edge(name, "ibv_open_device", [&] {
        attachment()->check_call("ibv_open_device", *find_device(name));
        auto opened = std::make_unique<OpenDevice>(*attachment(), *find_device(name));
        start_gid_queries(opened->core, context->cmd_fd);
        context->async_fd = opened->core.async_descriptor();
        opened->command_descriptor = os::Descriptor(context->cmd_fd);
        context->cmd_fd = opened->command_descriptor.get();
        context->num_comp_vectors = device::limits::completion_vectors;
        return opened.release();
    });
}

void close_device(ibv_context* context) {
    verb("ibv_close_device", context, [](OpenDevice& device) {
        stop_gid_queries(device.core);
        delete &device;
    });
    context->cmd_fd = -1;
}

int query_device(ibv_context* context, const ibv_query_device_ex_input* input,
                 ibv_device_attr_ex* result, std::size_t size) {
    return verb("ibv_query_device", context, [&](OpenDevice& device) {
        if (input != nullptr && input->comp_mask != 0)
            throw os::Error(EINVAL, "comp_mask must be 0");
        const ibv_device_attr_ex attributes = device.core.query_device();
        std::memset(result, 0, size);
        std::memcpy(result, &attributes, std::min(size, sizeof attributes));
    });
}

int query_port(ibv_context* context, std::uint8_t port, ibv_port_attr* result) {
    return verb("ibv_query_port", context,
                [&](OpenDevice& device) { *result = device.core.query_port(port); });
}

int query_clock(ibv_context* /*context*/, ibv_values_ex* values) {
    if ((values->comp_mask & ~IBV_VALUES_MASK_RAW_CLOCK) != 0) return EINVAL;
    // As on hardware, the whole count of ticks stands in the second field.
    values->raw_clock = {0, transport::Time::clock::now().time_since_epoch().count()};
    return 0;
}

void note_async_event(ibv_context* context, ibv_async_event* /*event*/) {
    const os::SignalDeferral deferral;
    os::race_detector::note_outcome();
    device::Context& device = OpenDevice::of(context).core;
    const std::shared_lock tables(device.tables());
    device.async_events().refill();
}

void offer_driver() noexcept {
    library::Driver driver{
        .matches = [](std::string_view name) { return find_device(name) != nullptr; },
        .open = open_device,
        .close = close_device,
        .ops = {.query_device_ex = query_device,
                .query_port = query_port,
                .query_rt_values = query_clock,
                .async_event = note_async_event},
    };
    add_domain_verbs(driver.ops);
    add_shared_queue_verbs(driver.ops);
    add_memory_verbs(driver.ops);
    add_completion_verbs(driver.ops);
    add_queue_pair_verbs(driver.ops);
    add_datagram_verbs(driver.ops);
    if (attachment() != nullptr && attachment()->settings().strict) strict::interpose(driver);
    library::register_driver(driver);
    if (attachment() != nullptr)
        at_edge("softhca", "faults", [] { attachment()->tell_of_fabric_faults(); });
}

int open_completion_channel() noexcept {
    int channel = -1;
    const int error = at_edge("softhca", "ibv_create_comp_channel",
                              [&] { channel = device::make_completion_pipe().release(); });
    return error != 0 ? -error : channel;
}

int answer_gid_query(ino_t node, std::uint32_t index, ib_uverbs_gid_entry& entry) noexcept {
    if (attachment() == nullptr) return EPROTONOSUPPORT;
    return at_edge("softhca", "ibv_query_gid",
                   [&] { return query_gid(*attachment(), node, index, entry); });
}

int open_cm_channel() noexcept {
    return attachment() != nullptr ? cm::open_channel(*attachment()) : -ENODEV;
}

int open_mad_node(std::string_view name, int flags) noexcept {
    return attachment() != nullptr ? mad::open_node(*attachment(), name, flags) : -ENODEV;
}

int refresh_file(int descriptor, const char* path) noexcept {
    if (attachment() == nullptr) return 0;
    return at_edge("softhca", path, [&] { refresh_attribute(*attachment(), descriptor, path); });
}

int renew_file(int writer, const SnapshotOrigin& origin) noexcept {
    if (attachment() == nullptr) return 0;
    return at_edge("softhca", origin.path, [&] { renew_snapshot(*attachment(), writer, origin); });
}

bool hides_node(std::string_view node) noexcept {
    bool is_removed = false;
    if (attachment() == nullptr) return false;
    at_edge("softhca", node, [&] {
        is_removed = is_removed_node(*attachment(), node);
        if (is_removed)
            attachment()->tell_of_fabric_faults();  // with no device, no driver is offered
    });
    return is_removed;
}

const char* sysfs_root() noexcept {
    return attachment() != nullptr ? attachment()->view().sysfs_root.c_str() : nullptr;
}

}  // namespace
}  // namespace softhca::provider

const softhca::ProviderHooks* softhca_provider_hooks() {
    static constexpr softhca::ProviderHooks hooks{softhca::provider::start,
                                                  softhca::os::first_hidden,
                                                  softhca::provider::amend_interfaces,
                                                  softhca::provider::sysfs_root,
                                                  softhca::provider::offer_driver,
                                                  softhca::provider::refresh_file,
                                                  softhca::provider::renew_file,
                                                  softhca::provider::hides_node,
                                                  softhca::provider::open_completion_channel,
                                                  softhca::provider::answer_gid_query,
                                                  softhca::provider::open_cm_channel,
                                                  softhca::provider::cm::write_command,
                                                  softhca::provider::cm::note_new_session,
                                                  softhca::provider::open_mad_node,
                                                  softhca::provider::mad::read_node,
                                                  softhca::provider::mad::write_node,
                                                  softhca::provider::mad::control_node};
    return &hooks;
}
