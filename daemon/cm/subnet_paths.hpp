#pragma once

#include <optional>

#include "fabric/ipc/cm_protocol.hpp"
#include "fabric/ipc/subnet.hpp"

// What IPoIB and the subnet administrator tell the kernel's rdma_cm, read from the subnet's state.
namespace softhca::fabric::cm {

/// By the GUID in it, since a manager may change the prefix. Null if it is not plugged in.
const device::EndPort* port_with_gid(const device::SubnetState& subnet,
                                     const transport::IpAddress& gid);

/// Where the port has the key of that partition. It prefers full membership.
std::optional<std::uint8_t> pkey_index(const device::EndPort& port, std::uint16_t pkey);

/// Fills in the port's own end of the route, for an id that has no peer yet.
void start_route(device::cm::Route& route, const device::EndPort& local);
/// Fills in both ends, within the partition of `pkey`. False if the two cannot talk there.
bool complete_route(device::cm::Route& route, const device::EndPort& local,
                    const device::EndPort& remote, std::uint16_t pkey);
/// The same in the first partition that the two share. False also unless frames pass both ways.
bool find_route(device::cm::Route& route, const device::SubnetState& subnet,
                std::uint64_t local_guid, std::uint64_t remote_guid);

/// Gives an agent's datagram its LRH and the port's own P_Key. False if the port has none for it.
bool route_locally(transport::mad::Datagram& datagram, const device::EndPort& source,
                   const device::EndPort& destination);
/// The port that takes the datagram, or null if it is lost.
const device::EndPort* receiver_of(const transport::mad::Datagram& datagram,
                                   const device::SubnetState& subnet,
                                   const device::EndPort& source);

}  // namespace softhca::fabric::cm
