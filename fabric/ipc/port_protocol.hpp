#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "fabric/ipc/protocol.hpp"

// What the users of a network port and its owner tell each other. All of it goes by way of the
// daemon, on a connection that begins with UsePort.
namespace softhca::device::protocol {

/// From the owner, which thereby says that it is the owner; and from the daemon to all others.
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

/// From a user: whether it listens to a group. To the owner: whether anybody does.
struct GroupChange {
    static constexpr auto kind = MessageKind::port_group;
    transport::IpAddress group;
    std::uint32_t is_joined = 0;
    std::int32_t asker = -1;  ///< the user's connection
    std::uint64_t serial = 0;
};

/// The owner's answer, on its way back to the user.
struct GroupChanged {
    static constexpr auto kind = MessageKind::port_group_done;
    std::int64_t asker = -1;
    std::uint64_t serial = 0;
};

/// From a keeper, which has no terminal, to the port's users.
struct PortWarning {
    static constexpr auto kind = MessageKind::port_warning;
    FixedText<1024> lines;
};

/// To a keeper whose adapter nobody uses any more.
struct Dismissal {
    static constexpr auto kind = MessageKind::port_dismissal;
};

/// To a new keeper, from the process that started it. The port's lock is attached.
struct KeepPort {
    static constexpr auto kind = MessageKind::port_keep;
    using Reply = PortStatus;
    Adapter adapter;
    std::uint64_t is_fabric_shared = 0;
};

}  // namespace softhca::device::protocol
