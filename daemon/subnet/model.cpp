#include "daemon/subnet/model.hpp"

#include <utility>

namespace softhca::daemon::subnet {
namespace {

/// A locally administered GUID, whose first byte no adapter's GUID has.
constexpr std::uint64_t switch_guid = 0x0e00'0000'0000'0001;

constexpr std::uint32_t common_capabilities = capability::traps | capability::sl_mapping |
                                              capability::system_image_guid |
                                              capability::extended_speeds;
constexpr std::uint32_t adapter_capabilities =
    common_capabilities | capability::connection_management | capability::capability_notice |
    capability::client_reregistration;

}  // namespace

Model::Model(fabric::SubnetManager manager) {
    registers.manager = manager;
    registers.linear = state.forwarding;
    EndPort& port = state.nodes[the_switch];
    port.guid = switch_guid;
    port.description = decltype(port.description)::of("softhca switch");
    port.capabilities = common_capabilities;
    // A base port 0 has no link to bring up.
    port.state = port.switch_state = LinkState::active;
    port.physical_state = PhysicalState::link_up;
}

std::optional<Node> Model::node_of(std::uint64_t guid) const {
    const EndPort* port = state.find(guid);
    return port != nullptr ? std::optional(node_of(*port)) : std::nullopt;
}

PortRegisters& Model::registers_of(LinkEnd port) {
    Link& link = registers.links[port.link];
    return port.is_on_switch ? link.switch_end : link.adapter_end;
}

const PortRegisters& Model::registers_of(LinkEnd port) const {
    const Link& link = registers.links[port.link];
    return port.is_on_switch ? link.switch_end : link.adapter_end;
}

std::optional<Node> Model::free_port_for(std::uint64_t guid) const {
    for (const std::uint64_t kept_for : {guid, std::uint64_t{0}}) {
        for (Node node = 1; node < node_count; ++node) {
            if (!is_plugged(node) && registers.links[node].last_guid == kept_for) return node;
        }
    }
    for (Node node = 1; node < node_count; ++node) {
        if (!is_plugged(node)) return node;
    }
    return std::nullopt;
}

void Model::plug(Node node, const fabric::Adapter& adapter, std::string_view description) {
    state.nodes[node] = {.guid = adapter.guid,
                         .address = adapter.gids[1],
                         .description = decltype(EndPort::description)::of(description),
                         .capabilities = adapter_capabilities};
    Link& link = registers.links[node];
    // Users cannot choose a switch port, so the settings made for one adapter must not affect the
    // next.
    if (link.last_guid != 0 && link.last_guid != adapter.guid) link.switch_end = {};
    link.last_guid = adapter.guid;
    link.mtu = adapter.mtu;
}

void Model::unplug(Node node) {
    take_down(node);
    state.nodes[node] = {};
    traps[node] = {};
    Link& link = registers.links[node];
    link.adapter_end = {};
    link.adapter_lanes = {};
    link.is_cut = false;
}

void Model::take_down(Node node) {
    if (is_up(node)) {
        registers.has_port_changed = true;
        raise_trap(the_switch);
    }
    Link& link = registers.links[node];
    link.is_dropping = false;
    EndPort& port = state.nodes[node];
    port.state = port.switch_state = LinkState::down;
    port.physical_state =
        link.adapter_end.is_disabled ? PhysicalState::disabled : PhysicalState::polling;
}

void Model::order_down(Node node) {
    if (is_up(node)) ++ordered_downs[node];
    take_down(node);
}

void Model::drop_links() {
    for (Node node = 1; node < node_count; ++node) {
        if (registers.links[node].is_dropping) order_down(node);
    }
}

bool Model::is_disabled(Node node) const {
    const Link& link = registers.links[node];
    return link.switch_end.is_disabled || link.adapter_end.is_disabled;
}

bool Model::can_train(Node node) const {
    return is_plugged(node) && !is_up(node) && !registers.links[node].is_cut && !is_disabled(node);
}

void Model::train(Node node) {
    if (!can_train(node)) return;
    EndPort& port = state.nodes[node];
    port.state = port.switch_state = LinkState::init;
    port.physical_state = PhysicalState::link_up;
    registers.has_port_changed = true;
    raise_trap(the_switch);
}

void Model::set_cut(Node node, bool is_cut) {
    if (std::exchange(registers.links[node].is_cut, is_cut) == is_cut) return;
    take_down(node);
    train(node);
}

void Model::apply_forwarding() {
    state.forwarding = registers.linear;
    for (std::size_t lid = registers.linear_top + 1; lid < fabric::lid_capacity; ++lid) {
        state.forwarding[lid] = fabric::SubnetState::no_port;
    }
}

void Model::set_is_sm(Node node, bool is_sm) {
    std::uint32_t& capabilities = state.nodes[node].capabilities;
    if (((capabilities & capability::is_sm) != 0) == is_sm) return;
    capabilities ^= capability::is_sm;
    raise_trap(node);
}

// The built-in manager needs no traps, since it sweeps after every change.
void Model::raise_trap(Node node) {
    if (has_builtin_manager() || state.nodes[node].sm_lid == 0) return;
    traps[node] = {.transaction = ++last_transaction, .is_due = true};
}

}  // namespace softhca::daemon::subnet
