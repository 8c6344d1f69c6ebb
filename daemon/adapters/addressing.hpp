#pragma once

#include <cstdint>
#include <string_view>

#include "fabric/ipc/protocol.hpp"

// How an adapter's identity follows from its address. Nothing here depends on the daemon's state.
namespace softhca::daemon {

/// An adapter with the GUID and GIDs that `wanted` has in the requester's network namespace, and
/// default options.
fabric::Adapter addressed_adapter(const fabric::protocol::WantedDevice& wanted,
                                  const fabric::protocol::Describe& request);

/// The GID at index 0. It is link-local, except on the UDP link, since the kernel sends only from
/// addresses that it has.
transport::IpAddress first_gid(const fabric::Adapter& adapter);

/// The GUID of a network namespace's default adapter.
std::uint64_t default_guid(std::uint64_t network_namespace);
bool is_default(const fabric::Adapter& adapter);

/// The requester's interface that has `address`, or else "lo".
std::string_view interface_of(const transport::IpAddress& address,
                              const fabric::protocol::Describe& request);

/// Whether an adapter that a client presents could have come from a daemon.
bool is_well_formed(const fabric::Adapter& adapter);

}  // namespace softhca::daemon
