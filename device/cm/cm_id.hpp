#pragma once

#include "device/cm/channel.hpp"

namespace softhca::device::cm {

using transport::IpAddress;
using transport::cm::PortSpace;
using transport::cm::RejectReason;

/// The Q_Key of the UDP port space: RDMA_UDP_QKEY.
inline constexpr std::uint32_t udp_qkey = 0x01234567;

/// The order matters, since states are compared.
enum class State {
    idle,
    bound,
    listening,
    address_resolved,
    route_resolved,
    connecting,  ///< our request has been sent
    replied,     ///< the peer has accepted, and the program must confirm
    requested,   ///< the program must accept or reject
    accepted,
    established,
    time_wait,
    closed,
};

/// What the kernel would keep for an rdma_cm_id.
struct CmId {
    Handle handle = 0;
    ipc::Serial serial = 0;
    /// librdmacm's own name for the id. For an incoming request it is 0 until the program accepts.
    std::uint64_t uid = 0;
    Channel* channel = nullptr;
    ipc::QpKind qp_kind = ipc::QpKind::rc;
    State state = State::idle;

    ipc::Binding binding;
    std::uint64_t port_holder = 0;  ///< the process that was granted the port; 0 if it has none
    ipc::Route route;
    std::uint32_t scope = 0;  ///< the interface that the program named with a link-local address
    std::optional<ipc::BindRequest> pending_bind;  ///< until the daemon has answered
    int bind_error = 0;                            ///< the errno in that answer

    // The options of rdma_set_option.
    std::optional<std::uint8_t> traffic_class;
    std::optional<std::uint8_t> ack_timeout;
    std::optional<bool> is_family_only;

    std::uint32_t backlog = 0;
    std::uint32_t unread_requests = 0;

    std::uint32_t starting_psn = 0;
    std::uint8_t retry_count = 0;
    std::optional<ipc::ConnParam> peer;
    std::optional<ipc::SavedConnection> saved;
    bool is_known_to_daemon = false;
    bool has_disconnected = false;  ///< the program has called rdma_disconnect
    bool has_lost_device = false;   ///< it can only be destroyed

    std::set<Handle> joins;
    std::uint32_t events_reported = 0;
    std::vector<Event> held_events;  ///< see post()

    bool is_datagram() const { return qp_kind == ipc::QpKind::ud; }
    bool has_address() const { return state != State::idle; }
    bool has_destination() const { return state >= State::address_resolved; }
    bool has_route() const { return state >= State::route_resolved; }

    /// Queues an event on the id's channel, or holds it back until the program is ready for it:
    /// any event until the id has a `uid`, and TIMEWAIT_EXIT until rdma_disconnect.
    void post(Event event) {
        event.id = event.owner = handle;
        event.is_datagram = is_datagram();
        if (!event.join) event.uid = uid;
        const bool is_early = event.type == EventType::time_wait_exit && !has_disconnected;
        if (uid == 0 || is_early) return held_events.push_back(event);
        channel->push(event);
    }
    void release_held_events() {
        for (const Event& event : std::exchange(held_events, {})) post(event);
    }
    /// The event comes first: if memory for it runs out, the state is still fit for another try.
    void enter(State next, const Event& event) {
        post(event);
        state = next;
    }
};

}  // namespace softhca::device::cm
