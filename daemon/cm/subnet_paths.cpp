#include "daemon/cm/subnet_paths.hpp"

#include <algorithm>

#include "transport/wire/layout.hpp"

namespace softhca::fabric::cm {
namespace {

using device::EndPort;

constexpr std::uint16_t full_membership = 0x8000;

bool accepts_pkey(const EndPort& port, std::uint16_t pkey) {
    return std::ranges::any_of(
        port.pkeys, [&](std::uint16_t own) { return transport::pkeys_match(own, pkey); });
}

void set_local_end(device::cm::Route& route, const EndPort& local, std::uint8_t index) {
    route.local_gid = local.gid();
    route.local_lid = local.lid;
    route.pkey = local.pkeys[index];
    route.pkey_index = index;
}

}  // namespace

const EndPort* port_with_gid(const device::SubnetState& subnet, const transport::IpAddress& gid) {
    return subnet.find(transport::layout::load<std::uint64_t>(&gid.bytes[8]));
}

std::optional<std::uint8_t> pkey_index(const EndPort& port, std::uint16_t pkey) {
    if ((pkey & ~full_membership) == 0) return std::nullopt;
    for (const int wanted : {pkey | full_membership, pkey & ~full_membership}) {
        const auto* found = std::ranges::find(port.pkeys, wanted);
        if (found != port.pkeys.end()) return static_cast<std::uint8_t>(found - port.pkeys.begin());
    }
    return std::nullopt;
}

void start_route(device::cm::Route& route, const EndPort& local) {
    set_local_end(route, local, 0);
}

bool complete_route(device::cm::Route& route, const EndPort& local, const EndPort& remote,
                    std::uint16_t pkey) {
    const auto index = pkey_index(local, pkey);
    if (!index || !accepts_pkey(remote, local.pkeys[*index])) return false;
    set_local_end(route, local, *index);
    route.remote_gid = remote.gid();
    route.remote_lid = remote.lid;
    return true;
}

bool find_route(device::cm::Route& route, const device::SubnetState& subnet,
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

bool route_locally(transport::mad::Datagram& datagram, const EndPort& source,
                   const EndPort& destination) {
    const auto index = pkey_index(source, datagram.pkey);
    if (!index) return false;
    datagram.pkey = source.pkeys[*index];
    datagram.header.routing = transport::Routing::local;
    datagram.header.local = {source.lid, destination.lid};
    return true;
}

const EndPort* receiver_of(const transport::mad::Datagram& datagram,
                           const device::SubnetState& subnet, const EndPort& source) {
    const EndPort* port = subnet.route(source, datagram.header.local.destination);
    return port != nullptr && accepts_pkey(*port, datagram.pkey) ? port : nullptr;
}

}  // namespace softhca::fabric::cm
