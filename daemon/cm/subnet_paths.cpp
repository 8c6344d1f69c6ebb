#include "daemon/cm/subnet_paths.hpp"

#include <algorithm>

#include "daemon/subnet/pkeys.hpp"

namespace softhca::daemon::cm {

using fabric::EndPort;
using subnet::find_pkey;
using subnet::full_member;

const EndPort* port_with_gid(const fabric::SubnetState& subnet, const transport::IpAddress& gid) {
    return subnet.find(transport::layout::load<std::uint64_t>(&gid.bytes[8]));
}

void set_local_end(fabric::cm::Route& route, const EndPort& local, std::uint8_t pkey_index) {
    route.local_gid = local.gid();
    route.local_lid = local.lid;
    route.pkey = local.pkeys[pkey_index];
    route.pkey_index = pkey_index;
}

bool complete_route(fabric::cm::Route& route, const EndPort& local, const EndPort& remote,
                    std::uint16_t pkey) {
    const auto index = find_pkey(local, pkey | full_member);
    if (!index || !find_pkey(remote, local.pkeys[*index])) return false;
    set_local_end(route, local, *index);
    route.remote_gid = remote.gid();
    route.remote_lid = remote.lid;
    return true;
}

bool find_route(fabric::cm::Route& route, const fabric::SubnetState& subnet,
                std::uint64_t local_guid, std::uint64_t remote_guid) {
    const EndPort* local = subnet.find(local_guid);
    const EndPort* remote = subnet.find(remote_guid);
    if (local == nullptr || remote == nullptr || subnet.route(*local, remote->lid) != remote ||
        subnet.route(*remote, local->lid) != local) {
        return false;
    }
    return std::ranges::any_of(local->pkeys, [&](std::uint16_t pkey) {
        return complete_route(route, *local, *remote, pkey);
    });
}

bool address_on_subnet(MadFrame& frame, const fabric::SubnetState& subnet, std::uint64_t guid) {
    Datagram& datagram = frame.datagram;
    const EndPort* source = subnet.find(guid);
    const EndPort* destination = port_with_gid(subnet, datagram.header.destination);
    const auto index = source ? find_pkey(*source, datagram.pkey | full_member) : std::nullopt;
    if (!index || destination == nullptr) return false;
    datagram.pkey = source->pkeys[*index];
    datagram.header.routing = transport::Routing::local;
    datagram.header.local = {source->lid, destination->lid};
    frame.sender = source->address;
    frame.recipient = destination->address;
    return true;
}

}  // namespace softhca::daemon::cm
