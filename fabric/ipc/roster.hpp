#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "fabric/ipc/protocol.hpp"

namespace softhca::device {

/// An adapter that is in use, in brief.
struct RosterEntry {
    std::uint64_t guid = 0;
    transport::IpAddress address;
    transport::IpAddress first_gid;
    LinkKind link = LinkKind::shm;
    LinkLayer link_layer = LinkLayer::ethernet;
    std::uint8_t is_default = 0;  ///< it stands for a network namespace
    std::uint8_t is_foreign = 0;  ///< and that is not the caller's
    std::array<std::uint8_t, 4> reserved{};
};

namespace protocol {

struct Roster {
    static constexpr auto kind = MessageKind::roster;
    FixedList<RosterEntry, 640> adapters;
};

struct CallRoll {
    static constexpr auto kind = MessageKind::roll_call;
    using Reply = Roster;
    std::uint64_t network_namespace = 0;
};

}  // namespace protocol

/// The adapters in use. It starts no daemon: where none runs, there are none.
std::vector<RosterEntry> read_roster(const Settings& settings, const os::Descriptor& state_folder);

}  // namespace softhca::device
