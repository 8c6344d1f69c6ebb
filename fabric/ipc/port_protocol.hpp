#pragma once

#include <cstdint>

#include "fabric/ipc/protocol.hpp"

// What the users of a network port and its owner tell each other. Unless a message says otherwise,
// it goes by way of the daemon, on a connection that begins with UsePort.
namespace softhca::fabric::protocol {

/// The owner sends this, which also tells the daemon who the owner is. The daemon passes it on to
/// the port's other users.
struct PortStatus {
    static constexpr auto kind = MessageKind::port_status;
    std::uint32_t path_mtu = 0;  ///< the largest that the link carries
    std::uint16_t has_owner = 0;
    std::uint16_t is_up = 0;
    std::uint64_t dropped_frames = 0;
    std::uint64_t link_losses = 0;  ///< since this owner opened the port

    bool operator==(const PortStatus&) const = default;
};

struct UsePort {
    static constexpr auto kind = MessageKind::port_use;
    using Reply = PortStatus;
    Adapter adapter;
    std::uint64_t is_keeper = 0;
};

/// A frame from or for QP 1.
struct ManagementFrame {
    static constexpr auto kind = MessageKind::port_frame;
    FixedList<std::uint8_t, 328> bytes;

    static ManagementFrame of(transport::Bytes frame) {
        ManagementFrame message;
        for (const std::uint8_t byte : frame) message.bytes.add(byte);
        return message;
    }
};

/// A user tells the daemon whether it has joined a multicast group. The daemon then tells the owner
/// whether any user has.
struct GroupChange {
    static constexpr auto kind = MessageKind::port_group;
    transport::IpAddress group;
    std::uint32_t is_joined = 0;
    std::int32_t client = -1;  ///< the daemon's number for the user's connection
    std::uint64_t serial = 0;
};

/// The owner's answer to a GroupChange, which the daemon passes back to the user.
struct GroupChanged {
    static constexpr auto kind = MessageKind::port_group_done;
    std::int64_t client = -1;
    std::uint64_t serial = 0;
};

/// A keeper has no terminal, so it sends its warnings to the port's users.
struct PortWarning {
    static constexpr auto kind = MessageKind::port_warning;
    FixedText<1024> lines;
};

/// Tells a keeper to exit, since nobody uses its adapter any more.
struct ReleasePort {
    static constexpr auto kind = MessageKind::port_release;
};

/// The first message to a new keeper, from the process that started it. The port's lock is
/// attached.
struct KeepPort {
    static constexpr auto kind = MessageKind::port_keep;
    using Reply = PortStatus;
    Adapter adapter;
    std::uint64_t is_fabric_shared = 0;
};

/// A user asks the keeper of a UDP port, directly, for the frames of all its QP numbers. The first
/// request has the memory for a delayed acknowledgement attached.
struct BorrowSocket {
    static constexpr auto kind = MessageKind::port_borrow_socket;
    std::uint32_t member = 0;
};

/// The keeper's answer. The first one has the socket attached.
struct SocketLent {
    static constexpr auto kind = MessageKind::port_socket_lent;
    std::uint32_t interface = 0;  ///< its index in the keeper's network namespace
};

}  // namespace softhca::fabric::protocol
