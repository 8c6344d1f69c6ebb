#pragma once

#include <infiniband/verbs.h>

#include <map>
#include <memory>
#include <utility>

#include "device/context/context.hpp"
#include "device/memory/memory_window.hpp"
#include "device/queues/address_handle.hpp"
#include "device/queues/completion_queue.hpp"
#include "device/queues/queue_pair.hpp"
#include "fabric/config/limits.hpp"
#include "verbs-provider/boundary/c_boundary.hpp"
#include "verbs-provider/library/driver.hpp"
#include "verbs-provider/library/verbs_objects.hpp"
#include "verbs-provider/verbs/extended_polling.hpp"
#include "verbs-provider/verbs/extended_posting.hpp"
#include "verbs-provider/verbs/handle_table.hpp"
#include "verbs-provider/verbs/optional_flags.hpp"

namespace softhca::provider {

/// One of the device's objects, behind the structure by which libibverbs knows it.
template <typename Public, typename Core, typename Head = Public>
struct Object : Head {
    /// A core that raises events takes the public structure as its last argument, to name in them.
    template <typename... Arguments>
    requires std::is_constructible_v<Core, Arguments..., Public*>
    explicit Object(Arguments&&... arguments)
        : Head{}, core(std::forward<Arguments>(arguments)..., face()) {}

    template <typename... Arguments>
    explicit Object(Arguments&&... arguments)
        : Head{}, core(std::forward<Arguments>(arguments)...) {}

    static Object& of(Public* face) { return static_cast<Object&>(*reinterpret_cast<Head*>(face)); }
    Public* face() { return reinterpret_cast<Public*>(static_cast<Head*>(this)); }
    std::uint32_t& handle() {
        if constexpr (requires { face()->handle; }) {
            return face()->handle;
        } else {
            return Head::handle;
        }
    }

    Core core;
};

/// For the public structures that have no handle.
template <typename Public>
struct Numbered {
    Public structure;
    std::uint32_t handle;
};

using Pd = Object<ibv_pd, device::ProtectionDomain>;
using Mr = Object<ibv_mr, device::MemoryRegion, library::MrHead>;
using Mw = Object<ibv_mw, device::MemoryWindow>;
using Dm = Object<ibv_dm, device::DeviceMemory>;
using Td = Object<ibv_td, device::ThreadDomain, Numbered<ibv_td>>;
using Xrcd = Object<ibv_xrcd, device::XrcDomainHandle, Numbered<ibv_xrcd>>;
using Cq = Object<ibv_cq, device::CompletionQueue, CqHead>;
using Srq = Object<ibv_srq, device::SharedReceiveQueue>;
using Qp = Object<ibv_qp, device::QueuePair, QpHead>;

struct Ah : device::AddressHandle {
    using AddressHandle::AddressHandle;
    std::uint32_t& handle() { return ibv_ah::handle; }
};

/// An open device and all that was made on it. Members stand in the order of their dependence, so
/// closing the device frees whatever the program has left.
struct OpenDevice {
    OpenDevice(device::Attachment& attachment, const device::View::Device& device)
        : core(attachment, device) {}

    static OpenDevice& of(ibv_context* context) {
        return *static_cast<OpenDevice*>(library::state_of(context));
    }

    device::Context core;
    /// Under --strict: told when a destroy has waited long for this many acknowledgements.
    void (*on_stall)(const ibv_context&, std::uint32_t missing) noexcept = nullptr;
    /// The library opened it, but the program knows nothing of it, so it is hidden like our own.
    os::Descriptor command_descriptor;
    std::map<const ibv_comp_channel*, std::weak_ptr<device::EventQueue>> channels;
    HandleTable<Td> tds{core.tables(), device::limits::protection_domains};
    HandleTable<Xrcd> xrcds{core.tables(), device::limits::protection_domains};
    HandleTable<Dm> dms{core.tables(), device::limits::device_memory};
    HandleTable<Pd> pds{core, device::Limit::max_pd};
    HandleTable<Mr> mrs{core, device::Limit::max_mr};
    HandleTable<Mw> mws{core, device::Limit::max_mw};
    HandleTable<Ah> ahs{core, device::Limit::max_ah};
    HandleTable<Cq> cqs{core, device::Limit::max_cq};
    HandleTable<Srq> srqs{core, device::Limit::max_srq};
    HandleTable<Qp> qps{core, device::Limit::max_qp};
};

/// Runs a verb off the data path, at the C edge. `action` is given the open device.
template <typename Action>
auto verb(std::string_view name, ibv_context* context, Action action) noexcept {
    return at_edge(context->device->name, name, [&] {
        OpenDevice& device = OpenDevice::of(context);
        device.core.check_call(name);
        return action(device);
    });
}

/// Throws EOPNOTSUPP if `flags` asks for more than `known`.
inline void require_known(std::uint64_t flags, std::uint64_t known, std::string_view field,
                          const os::FlagNames& names = {}) {
    if (const std::uint64_t rest = flags & ~known) {
        throw os::Error(EOPNOTSUPP, field, " has ", names.of(rest), ", which is not supported");
    }
}

inline constexpr int stall_seconds = 3;

/// Waits until the program has acknowledged as many events of `object` as it was given. The
/// library counts that in `acknowledged`.
template <typename Public>
void await_acknowledgements(Public& object, const std::uint32_t& acknowledged,
                            std::uint32_t delivered) {
    const auto is_waiting = [&] {
        return delivered != 0 && static_cast<std::int32_t>(delivered - acknowledged) > 0;
    };
    const os::SignalWindow window;
    pthread_mutex_lock(&object.mutex);
    if (const auto on_stall = OpenDevice::of(object.context).on_stall) {
        timespec deadline{};
        clock_gettime(CLOCK_MONOTONIC, &deadline);
        deadline.tv_sec += stall_seconds;
        int error = 0;
        while (is_waiting() && error == 0)
            error = pthread_cond_clockwait(&object.cond, &object.mutex, CLOCK_MONOTONIC, &deadline);
        if (is_waiting()) on_stall(*object.context, delivered - acknowledged);
    }
    while (is_waiting()) pthread_cond_wait(&object.cond, &object.mutex);
    pthread_mutex_unlock(&object.mutex);
}

// Each file of verbs enters its own.
void add_domain_verbs(library::Ops& ops);
void add_shared_queue_verbs(library::Ops& ops);
void add_memory_verbs(library::Ops& ops);
void add_completion_verbs(library::Ops& ops);
void add_queue_pair_verbs(library::Ops& ops);
void add_datagram_verbs(library::Ops& ops);

}  // namespace softhca::provider
