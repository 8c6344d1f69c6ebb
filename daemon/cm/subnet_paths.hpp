#pragma once

#include "daemon/router/program_filter.hpp"
#include "fabric/ipc/subnet.hpp"

// Path resolution on InfiniBand. The kernel's rdma_cm asks IPoIB and the subnet administrator, and
// the daemon reads the subnet's state instead.
namespace softhca::daemon::cm {

/// Finds the port by the GUID in the GID, since a subnet manager may change the prefix. Null if it
/// is not plugged in.
const fabric::EndPort* port_with_gid(const fabric::SubnetState& subnet,
                                     const transport::IpAddress& gid);

/// Fills in the local end of the route, with the P_Key at `pkey_index`.
void set_local_end(fabric::cm::Route& route, const fabric::EndPort& local,
                   std::uint8_t pkey_index = 0);
/// Fills in both ends, within the partition of `pkey`. False if the two cannot talk there.
bool complete_route(fabric::cm::Route& route, const fabric::EndPort& local,
                    const fabric::EndPort& remote, std::uint16_t pkey);
/// Like complete_route, in the first partition that the two share. Also false unless the switch
/// forwards frames both ways.
bool find_route(fabric::cm::Route& route, const fabric::SubnetState& subnet,
                std::uint64_t local_guid, std::uint64_t remote_guid);

/// Gives an agent's frame its LRH, and the sending port's P_Key for the partition. False if either
/// port is not plugged in, or the sender is not in the partition.
bool address_on_subnet(MadFrame& frame, const fabric::SubnetState& subnet, std::uint64_t guid);

}  // namespace softhca::daemon::cm
