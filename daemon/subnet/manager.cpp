#include "daemon/subnet/manager.hpp"

#include "daemon/subnet/attributes.hpp"

namespace softhca::daemon::subnet {
namespace {

/// OpenSM ignores a master whose SM_Key differs from its own.
constexpr std::uint64_t opensm_default_key = 1;

constexpr std::uint16_t lid_for(Node node) {
    return static_cast<std::uint16_t>(node + 1);
}

}  // namespace

void sweep(Model& model) {
    Registers& registers = model.registers;
    registers.linear.fill(fabric::SubnetState::no_port);
    for (Node node = 0; node < node_count; ++node) {
        if (!model.is_up(node)) continue;
        EndPort& port = model.state.nodes[node];
        port.lid = lid_for(node);
        port.lmc = 0;
        port.sm_lid = lid_for(the_switch);
        port.subnet_timeout = response_time_value;
        port.state = port.switch_state = LinkState::active;
        registers.linear[port.lid] = static_cast<std::uint8_t>(node);
        registers.linear_top = port.lid;
    }
    registers.has_port_changed = false;
    model.apply_forwarding();
    model.set_is_sm(the_switch, true);
}

Attribute sm_info_of(const Model& model) {
    using namespace sm_info;
    Attribute info{};
    guid.set(info, model.state.nodes[the_switch].guid);
    key.set(info, opensm_default_key);
    activity.set(info, model.manager_activity);
    priority.set(info, highest_priority);
    state.set(info, master);
    return info;
}

}  // namespace softhca::daemon::subnet
