#include "daemon/subnet/port_info.hpp"

#include <algorithm>

#include "daemon/subnet/attributes.hpp"

namespace softhca::daemon::subnet {
namespace {

/// The fields for a link's width or speed. Links run at 4X EDR, so a Set must leave that enabled.
struct LinkSetting {
    Field supported_field;
    Field enabled_field;
    Field active_field;
    unsigned supported;
    unsigned active;

    bool means_all(std::uint64_t value) const { return value == (1U << enabled_field.width) - 1; }
    bool allows(std::uint64_t value) const {
        return value == 0 || means_all(value) || (value <= supported && (value & active) != 0);
    }
};

constexpr std::array link_settings{
    LinkSetting{port_info::width_supported, port_info::width_enabled, port_info::width_active, 0b11,
                0b10},
    LinkSetting{port_info::speed_supported, port_info::speed_enabled, port_info::speed_active,
                0b111, 0b100},
    LinkSetting{port_info::extended_speed_supported, port_info::extended_speed_enabled,
                port_info::extended_speed_active, 0b11, 0b10},
};

/// The code for eight data lanes, in VLCap and OperationalVLs.
constexpr unsigned eight_lanes = 4;

/// LinkDownDefaultState may be Polling or Sleep. Both act alike, since a link trains if one end
/// polls.
constexpr auto default_down_state = static_cast<unsigned>(PhysicalState::polling);

LinkState link_state_of(const Model& model, LinkEnd port) {
    if (model.registers.links[port.link].is_dropping) return LinkState::down;
    const EndPort& node = model.state.nodes[port.link];
    return port.is_on_switch ? node.switch_state : node.state;
}

PhysicalState physical_state_of(const Model& model, LinkEnd port) {
    if (model.registers_of(port).is_disabled) return PhysicalState::disabled;
    return link_state_of(model, port) == LinkState::down ? PhysicalState::polling
                                                         : PhysicalState::link_up;
}

bool is_legal(LinkState from, LinkState to) {
    return to == LinkState{} || to == from || to == LinkState::down ||
           (from == LinkState::init && to == LinkState::armed) ||
           (from == LinkState::armed && to == LinkState::active);
}

bool is_valid_for_link(const Model& model, LinkEnd port, Bytes wanted) {
    using namespace port_info;
    const auto is_allowed = [&](const LinkSetting& setting) {
        return setting.allows(setting.enabled_field.of(wanted));
    };
    return is_legal(link_state_of(model, port), state.of<LinkState>(wanted)) &&
           physical_state.of<PhysicalState>(wanted) <= PhysicalState::disabled &&
           down_default_state.of(wanted) <= default_down_state &&
           neighbor_mtu.of(wanted) <= mtu_code(4096) &&
           operational_lanes.of(wanted) <= eight_lanes &&
           std::ranges::all_of(link_settings, is_allowed);
}

bool has_unicast_lids(Bytes wanted) {
    return port_info::lid.of(wanted) < transport::first_multicast_lid &&
           port_info::sm_lid.of(wanted) < transport::first_multicast_lid;
}

void set_link(Model& model, LinkEnd port, Bytes wanted) {
    using namespace port_info;
    PortRegisters& registers = model.registers_of(port);
    for (const Field field :
         {high_limit, init_type_reply, stall_count, head_of_queue_life, error_thresholds}) {
        field.copy(wanted, registers.info);
    }
    for (const Field field : {down_default_state, neighbor_mtu, operational_lanes}) {
        if (field.of(wanted) != 0) field.copy(wanted, registers.info);
    }
    for (const LinkSetting& setting : link_settings) {
        const std::uint64_t value = setting.enabled_field.of(wanted);
        if (value == 0) continue;
        setting.enabled_field.set(registers.info,
                                  setting.means_all(value) ? setting.supported : value);
    }

    const auto logical = state.of<LinkState>(wanted);
    const auto physical = physical_state.of<PhysicalState>(wanted);
    if (physical != PhysicalState{}) registers.is_disabled = physical == PhysicalState::disabled;
    if (physical != PhysicalState{}) {
        model.registers.links[port.link].is_dropping = true;
    } else if (logical == LinkState::down) {  // the physical link stays, so Init follows at once
        model.order_down(port.link);
        model.train(port.link);
    } else if (logical != LinkState{}) {
        EndPort& node = model.state.nodes[port.link];
        (port.is_on_switch ? node.switch_state : node.state) = logical;
    }
}

constexpr std::array violation_fields{std::pair(port_info::p_key_violations, &Violations::of_pkey),
                                      std::pair(port_info::q_key_violations, &Violations::of_qkey)};

void set_end_port(Model& model, LinkEnd port, Bytes wanted) {
    using namespace port_info;
    for (const Field field : {m_key, m_key_lease, m_key_protection, m_key_violations}) {
        field.copy(wanted, model.registers_of(port).info);
    }
    Violations& cleared = model.registers_of(port).cleared;
    for (const auto& [field, kind] : violation_fields) {
        if (field.of(wanted) == 0) cleared.*kind = model.violations[port.link].*kind;
    }
    EndPort& node = model.state.nodes[port.link];
    node.gid_prefix = gid_prefix.of(wanted);
    node.lid = lid.of<std::uint16_t>(wanted);
    node.lmc = lmc.of<std::uint8_t>(wanted);
    node.sm_lid = sm_lid.of<std::uint16_t>(wanted);
    node.sm_sl = sm_sl.of<std::uint8_t>(wanted);
    node.subnet_timeout = subnet_timeout.of<std::uint8_t>(wanted);
    if (!port.is_on_switch && client_reregister.of(wanted) != 0) ++node.reregistrations;
}

}  // namespace

Attribute port_info_of(const Model& model, LinkEnd port) {
    using namespace port_info;
    Attribute info = model.registers_of(port).info;
    const auto unless_set = [&](Field field, unsigned value) {
        if (field.of(info) == 0) field.set(info, value);
    };
    state.set(info, link_state_of(model, port));
    physical_state.set(info, physical_state_of(model, port));
    unless_set(down_default_state, default_down_state);
    for (const LinkSetting& setting : link_settings) {
        setting.supported_field.set(info, setting.supported);
        setting.active_field.set(info, setting.active);
        unless_set(setting.enabled_field, setting.supported);
    }
    const unsigned link_mtu = mtu_code(model.registers.links[port.link].mtu);
    mtu_capacity.set(info, port.is_on_switch ? mtu_code(4096) : link_mtu);
    unless_set(neighbor_mtu, link_mtu);
    lane_capacity.set(info, eight_lanes);
    unless_set(operational_lanes, eight_lanes);
    high_arbitration_capacity.set(info, arbitration_capacity);
    low_arbitration_capacity.set(info, arbitration_capacity);
    if (!port.is_end_port()) return info;

    const EndPort& node = model.state.nodes[port.link];
    gid_prefix.set(info, node.gid_prefix);
    lid.set(info, node.lid);
    lmc.set(info, node.lmc);
    sm_lid.set(info, node.sm_lid);
    sm_sl.set(info, node.sm_sl);
    subnet_timeout.set(info, node.subnet_timeout);
    capabilities.set(info, node.capabilities);
    guid_capacity.set(info, fabric::guid_table_size);
    response_time.set(info, response_time_value);
    for (const auto& [field, kind] : violation_fields) {
        const std::uint64_t total = model.violations[port.link].*kind;
        const std::uint64_t cleared = std::min(total, model.registers_of(port).cleared.*kind);
        field.set(info, std::min<std::uint64_t>(total - cleared, UINT16_MAX));
    }
    return info;
}

bool set_port_info(Model& model, LinkEnd port, Bytes wanted) {
    const bool has_link = port.link != the_switch;
    if (has_link && !is_valid_for_link(model, port, wanted)) return false;
    if (port.is_end_port() && !has_unicast_lids(wanted)) return false;
    if (has_link) set_link(model, port, wanted);
    if (port.is_end_port()) set_end_port(model, port, wanted);
    return true;
}

}  // namespace softhca::daemon::subnet
