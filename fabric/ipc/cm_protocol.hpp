#pragma once

#include <array>
#include <cstdint>

#include "fabric/ipc/protocol.hpp"
#include "transport/cm/connection.hpp"
#include "transport/cm/ip_service.hpp"

// What a process and the daemon tell each other about rdma_cm. Only Attach and Claim are answered.
namespace softhca::device::cm {

using transport::IpAddress;
using transport::cm::PortSpace;

/// Names an id to the daemon. Never reused within a process.
using Serial = std::uint64_t;
/// Set in the serials that the daemon gives out, to the ids of incoming requests.
inline constexpr Serial passive_serial_bit = Serial{1} << 63;

/// The values are those of `rdma_cm_event_type`.
enum class EventType : std::uint32_t {
    address_resolved = 0,
    address_error = 1,
    route_resolved = 2,
    connect_request = 4,
    connect_response = 5,
    unreachable = 7,
    rejected = 8,
    established = 9,
    disconnected = 10,
    device_removal = 11,
    multicast_join = 12,
    address_change = 14,
    time_wait_exit = 15,
    user = 18,
    internal = 19,
};

enum class QpKind : std::uint8_t { rc, uc, ud, xrc_send, xrc_receive };

struct SocketAddress {
    IpAddress ip;
    std::uint16_t port = 0;
};

/// An id's hold on a port.
struct Binding {
    std::uint64_t guid = 0;  ///< 0 for all the adapters of the process
    SocketAddress address;
    PortSpace space = PortSpace::tcp;
    std::uint8_t reuses_address = 0;
    std::uint8_t is_family_only = 0;
    std::uint8_t is_listening = 0;
    std::uint8_t reserved = 0;
};

/// The way to a peer. Its GIDs come from the two GID tables, and need not equal its IP addresses.
struct Route {
    IpAddress local_gid;
    IpAddress remote_gid;
    SocketAddress destination;
    std::uint8_t mtu = 0;  ///< an ibv_mtu
    std::uint8_t traffic_class = 0;
    std::uint8_t ack_timeout = 14;
    // The rest is for InfiniBand.
    std::uint8_t pkey_index = 0;
    std::uint16_t pkey = transport::default_pkey;  ///< as the local port has it
    std::uint16_t local_lid = 0;
    std::uint16_t remote_lid = 0;
    std::array<std::uint8_t, 4> reserved{};

    bool has_lids() const { return remote_lid != 0; }
};

/// What one end tells the other about its QP, in its own terms.
struct Offer {
    std::uint32_t qp = 0;
    std::uint32_t qkey = 0;
    std::uint32_t starting_psn = 0;
    QpKind qp_kind = QpKind::rc;
    std::uint8_t responder_resources = 0;
    std::uint8_t initiator_depth = 0;
    std::uint8_t flow_control = 0;
    std::uint8_t retry_count = 0;
    std::uint8_t rnr_retry_count = 0;
    std::uint8_t has_srq = 0;
    std::uint8_t private_size = 0;
    std::array<std::uint8_t, 256> private_bytes{};

    transport::Bytes private_data() const { return {private_bytes.data(), private_size}; }
};

/// The daemon's record of an established connection, kept by the process for the next daemon.
using Keepsake = std::array<std::uint8_t, sizeof(transport::cm::Record)>;

struct Attached {
    static constexpr auto kind = MessageKind::cm_attached;
};

/// The first message of a connection. The capture file comes with it, if there is one.
struct Attach {
    static constexpr auto kind = MessageKind::cm_attach;
    using Reply = Attached;
    std::uint64_t process = 0;  ///< a random number
    std::uint64_t network_namespace = 0;
    protocol::AdapterList adapters;
    protocol::FixedList<IpAddress, 64> local_addresses;
    protocol::FixedList<decltype(protocol::WantedDevice::name), max_devices> device_names;
};

/// Comes with the process's TestLog, straight after the Attach.
struct LogStrikes {
    static constexpr auto kind = MessageKind::cm_log_strikes;
    using Reply = Attached;
};

/// One of the faults that the process was started with. They follow the Attach.
struct OwnFault {
    static constexpr auto kind = MessageKind::cm_own_fault;
    std::uint64_t seed = 0;
    std::int64_t since = 0;  ///< nanoseconds on the steady clock
    FixedText<1024> spec;
};

/// What the lasting faults have now made of one of the process's devices.
struct DeviceCondition {
    static constexpr auto kind = MessageKind::cm_device_condition;
    std::uint64_t guid = 0;
    IpAddress address;  ///< unspecified while it has its own
    std::uint32_t is_port_down = 0;
    std::uint32_t is_removed = 0;
};

/// Takes a port, or changes the terms on which the id holds it. Port 0 asks for any.
struct Claim {
    static constexpr auto kind = MessageKind::cm_claim;
    Serial id = 0;
    Binding binding;
    SocketAddress destination;
    std::uint8_t resolves = 0;  ///< also find the route to `destination`, and a source to suit it
    std::array<std::uint8_t, 5> reserved{};
};

struct Grant {
    static constexpr auto kind = MessageKind::cm_grant;
    Serial id = 0;
    std::int32_t refusal = 0;      ///< an errno for the call
    std::int32_t unreachable = 0;  ///< an errno for the event
    Binding binding;
    Route route;  ///< on InfiniBand, even an id that is only bound has the local end of one
};

struct Connect {
    static constexpr auto kind = MessageKind::cm_connect;
    Serial id = 0;
    Binding binding;
    Route route;
    Offer offer;
    std::uint32_t reserved = 0;
};

/// Moves a connection on.
struct Step {
    static constexpr auto kind = MessageKind::cm_step;
    enum class Action : std::uint16_t { accept, reject, confirm, establish, disconnect, release };
    Serial id = 0;
    Action action = Action::release;
    transport::cm::RejectReason reason = transport::cm::RejectReason::consumer;
    Offer offer;
};

/// Something has happened to an id.
struct Notice {
    static constexpr auto kind = MessageKind::cm_notice;
    Serial id = 0;
    EventType type = EventType::established;
    std::int32_t status = 0;
    Offer offer;
    std::uint32_t is_peer_port_down = 0;  ///< with `unreachable`, if the daemon knows that
    Keepsake keepsake{};                  ///< with `established`
};

/// A peer asks a listener for a connection, which gets the new id.
struct Request {
    static constexpr auto kind = MessageKind::cm_request;
    Serial id = 0;
    Serial listener = 0;
    Binding binding;
    Route route;
    Offer offer;
    std::uint32_t reserved = 0;
};

/// Takes back a port that an earlier daemon granted, or inherits one when the parent has gone.
struct Reclaim {
    static constexpr auto kind = MessageKind::cm_reclaim;
    Serial id = 0;
    std::uint64_t holder = 0;  ///< the process that was granted it
    Binding binding;
};

/// Carries on with a connection that an earlier daemon established.
struct Resume {
    static constexpr auto kind = MessageKind::cm_resume;
    Serial id = 0;
    std::uint64_t guid = 0;
    Keepsake keepsake{};
};

/// A process that has lost its daemon has told this one everything.
struct Restored {
    static constexpr auto kind = MessageKind::cm_restored;
};

}  // namespace softhca::device::cm
