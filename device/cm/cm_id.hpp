#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <vector>

#include "device/cm/channel.hpp"
#include "fabric/ipc/cm_protocol.hpp"

namespace softhca::device::cm {

/// The Q_Key of the UDP port space.
inline constexpr std::uint32_t udp_qkey = 0x01234567;
inline constexpr std::uint32_t multicast_qp = 0xffffff;

enum class State {
    idle,
    bound,
    listening,
    address_resolved,
    route_resolved,
    connecting,  ///< our request is out
    replied,     ///< the peer has accepted, and the program is to confirm
    requested,   ///< the program is to accept or reject
    accepted,
    established,
    time_wait,
    closed,
};

/// What stands behind an rdma_cm_id.
struct Identifier {
    Handle handle = 0;
    Serial serial = 0;
    /// The library's name for it. That of an incoming request comes with the acceptance.
    std::uint64_t uid = 0;
    Channel* channel = nullptr;
    QpKind qp_kind = QpKind::rc;
    State state = State::idle;

    Binding binding;
    std::uint64_t port_holder = 0;  ///< the process that was granted the port; 0 if it has none
    Route route;
    std::uint32_t scope = 0;     ///< the interface that the program named with a link-local address
    std::optional<Claim> claim;  ///< while the daemon's answer is awaited
    int refusal = 0;             ///< that answer

    std::optional<std::uint8_t> traffic_class;
    std::optional<std::uint8_t> ack_timeout;
    std::optional<bool> is_family_only;

    std::uint32_t backlog = 0;
    std::uint32_t unread_requests = 0;

    std::uint32_t starting_psn = 0;
    std::uint8_t retry_count = 0;
    std::optional<Offer> peer;
    std::optional<Keepsake> keepsake;
    bool is_known_to_daemon = false;
    bool has_disconnected = false;  ///< the program has called rdma_disconnect
    bool has_lost_device = false;   ///< it can only be destroyed

    std::set<Handle> joins;
    std::uint32_t events_reported = 0;
    std::vector<Event> held_events;  ///< until the program is ready for them

    bool is_datagram() const { return qp_kind == QpKind::ud; }
    bool has_address() const { return state != State::idle; }
    bool has_destination() const { return state >= State::address_resolved; }
    bool has_route() const { return state >= State::route_resolved; }
};

}  // namespace softhca::device::cm
