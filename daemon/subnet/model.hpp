#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "daemon/subnet/attributes.hpp"
#include "fabric/ipc/subnet.hpp"

namespace softhca::daemon::subnet {

using fabric::EndPort;
using fabric::LinkState;
using fabric::PhysicalState;

/// An index into SubnetState::nodes: the switch, or the adapter on the switch's port of that
/// number.
using Node = std::size_t;
inline constexpr Node the_switch = 0;
inline constexpr std::size_t node_count = fabric::switch_port_count + 1;

/// The number of an adapter's only port.
inline constexpr std::size_t adapter_port = 1;

/// One end of a link. A link has the number of its switch port.
struct LinkEnd {
    Node link = the_switch;
    bool is_on_switch = true;

    /// The end that has the node's LID.
    static LinkEnd of(Node node) { return {node, node == the_switch}; }
    bool is_end_port() const { return !is_on_switch || link == the_switch; }
};

inline constexpr std::size_t multicast_lid_count = 1024;
inline constexpr std::size_t arbitration_capacity = 8;

/// Bits of PortInfo's CapabilityMask.
namespace capability {
inline constexpr std::uint32_t is_sm = 1U << 1;
inline constexpr std::uint32_t traps = 1U << 3;
inline constexpr std::uint32_t sl_mapping = 1U << 6;
inline constexpr std::uint32_t system_image_guid = 1U << 11;
inline constexpr std::uint32_t extended_speeds = 1U << 14;
inline constexpr std::uint32_t connection_management = 1U << 16;
inline constexpr std::uint32_t capability_notice = 1U << 22;
inline constexpr std::uint32_t client_reregistration = 1U << 25;
}  // namespace capability

/// The data of an SMP.
using Attribute = std::array<std::uint8_t, 64>;

/// An SLtoVLMappingTable.
using LaneMap = std::array<std::uint8_t, 8>;

/// Frames that an adapter has dropped for their keys.
struct Violations {
    std::uint64_t of_pkey = 0;
    std::uint64_t of_qkey = 0;
};

/// What a manager has set on one end of a link, beyond what the subnet publishes.
struct PortRegisters {
    Attribute info{};  ///< the fields of PortInfo that are only stored; 0 until they are set
    std::array<std::uint16_t, arbitration_capacity> low_arbitration{};
    std::array<std::uint16_t, arbitration_capacity> high_arbitration{};
    bool is_disabled = false;
    Violations cleared;  ///< the totals when a manager last set each to 0
};

/// A port of the switch, and the adapter on it. LinkEnd 0 has only the switch's end.
struct Link {
    std::uint64_t last_guid = 0;  ///< the adapter that gets this port back if it returns
    std::uint32_t mtu = 4096;
    PortRegisters switch_end;
    PortRegisters adapter_end;
    LaneMap adapter_lanes{};
    std::array<LaneMap, node_count> switch_lanes{};  ///< by the port at which a frame came in
    bool is_cut = false;                             ///< a fault has taken it down
    bool is_dropping = false;                        ///< goes down once the SMP's response has left
};

/// The part of the subnet's state that only the daemon needs.
struct Registers {
    fabric::SubnetManager manager = fabric::SubnetManager::builtin;
    std::array<Link, node_count> links;
    Attribute switch_info{};  ///< the fields that are only stored
    bool has_port_changed = false;
    std::array<std::uint8_t, fabric::lid_capacity> linear{};
    std::uint16_t linear_top = 0;
    /// For every 16 ports, a mask for each multicast LID.
    std::array<std::array<std::uint16_t, multicast_lid_count>, (node_count + 15) / 16> multicast{};
};

/// A trap that no subnet manager has repressed yet. The switch sends trap 128, and adapters trap
/// 144.
struct PendingTrap {
    std::uint64_t transaction = 0;  ///< 0 if there is none
    bool is_due = false;
};

/// The switch, the adapters and the cables between them. It does no I/O and knows no time.
struct Model {
    explicit Model(fabric::SubnetManager manager);

    std::optional<Node> node_of(std::uint64_t guid) const;
    Node node_of(const EndPort& port) const {
        return static_cast<Node>(&port - state.nodes.data());
    }
    bool is_plugged(Node node) const { return state.nodes[node].guid != 0; }
    bool is_up(Node node) const { return state.nodes[node].state != LinkState::down; }
    bool has_builtin_manager() const { return registers.manager == fabric::SubnetManager::builtin; }
    PortRegisters& registers_of(LinkEnd port);
    const PortRegisters& registers_of(LinkEnd port) const;

    /// The switch port that this adapter had before, or else one that was never used, or else any
    /// free one.
    std::optional<Node> free_port_for(std::uint64_t guid) const;
    /// The adapter's link stays down until train().
    void plug(Node node, const fabric::Adapter& adapter, std::string_view description);
    void unplug(Node node);

    void take_down(Node node);
    /// Like take_down, on a subnet manager's order, which is counted.
    void order_down(Node node);
    /// Takes down the links that have been told to go down.
    void drop_links();
    bool is_disabled(Node node) const;
    /// Whether the link is down, and neither a fault nor a subnet manager keeps it down.
    bool can_train(Node node) const;
    /// Brings both ends to the Init state, if can_train().
    void train(Node node);
    void set_cut(Node node, bool is_cut);

    /// Puts the linear forwarding table into effect, up to LinearFDBTop.
    void apply_forwarding();
    void set_is_sm(Node node, bool is_sm);
    void raise_trap(Node node);

    fabric::SubnetState state;
    Registers registers;
    std::array<PendingTrap, node_count> traps;
    std::array<Violations, node_count> violations{};  ///< the totals, as last looked up
    /// How often a manager has taken each link down, since these were last collected.
    std::array<std::uint32_t, node_count> ordered_downs{};
    std::uint64_t last_transaction = 0;
    std::uint32_t manager_activity = 0;
};

}  // namespace softhca::daemon::subnet
