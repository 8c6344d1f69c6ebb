#include "fabric/ipc/subnet.hpp"

#include <algorithm>

#include "fabric/ipc/shared_file.hpp"
#include "transport/wire/layout.hpp"

namespace softhca::fabric {
namespace {

constexpr auto subnet_file_name = "subnet";

}  // namespace

transport::IpAddress EndPort::gid(std::size_t index) const {
    transport::IpAddress gid;
    const std::uint64_t identifier = index == 0                ? guid
                                     : index <= aliases.size() ? aliases[index - 1]
                                                               : 0;
    if (identifier == 0) return gid;
    transport::layout::store(&gid.bytes[0], gid_prefix);
    transport::layout::store(&gid.bytes[8], identifier);
    return gid;
}

const EndPort* SubnetState::find(std::uint64_t guid) const {
    const auto* found = std::ranges::find(nodes, guid, &EndPort::guid);
    return guid != 0 && found != nodes.end() ? found : nullptr;
}

const EndPort* SubnetState::at_lid(std::uint16_t lid) const {
    const auto* found = std::ranges::find_if(
        nodes, [&](const EndPort& port) { return port.guid != 0 && port.has_lid(lid); });
    return found != nodes.end() ? found : nullptr;
}

const EndPort* SubnetState::route(const EndPort& source, std::uint16_t lid,
                                  bool is_management) const {
    const LinkState to_send = is_management ? LinkState::init : LinkState::active;
    const LinkState to_receive = is_management ? LinkState::init : LinkState::armed;
    if (source.state < to_send) return nullptr;
    if (source.has_lid(lid)) return &source;
    const bool is_from_switch = source.guid == nodes[0].guid;
    if (!is_from_switch && source.switch_state < to_receive) return nullptr;

    if (lid >= forwarding.size() || forwarding[lid] >= nodes.size()) return nullptr;
    const EndPort& target = nodes[forwarding[lid]];
    const bool is_open =
        forwarding[lid] == 0 || (target.switch_state >= to_send && target.state >= to_receive);
    return is_open && target.guid != 0 && target.has_lid(lid) ? &target : nullptr;
}

std::unique_ptr<const SubnetState> read_subnet(const os::Descriptor& folder) {
    auto state = std::make_unique<SubnetState>();
    return load_record(folder, subnet_file_name, *state) ? std::move(state) : nullptr;
}

void write_subnet(const os::Descriptor& folder, const SubnetState& state) {
    store_record(folder, subnet_file_name, state);
}

}  // namespace softhca::fabric
