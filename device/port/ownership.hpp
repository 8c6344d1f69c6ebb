#pragma once

#include <functional>

#include "fabric/ipc/fabric_folder.hpp"

// A port has one owner: whoever holds a lock on its file in the fabric's folder. That is a program
// with --exclusive, or else a keeper, which is a second daemon that does nothing but serve the
// port. The fabric's daemon cannot own ports, since it may be in another network namespace or lack
// the privileges, and since DPDK starts only once in a process.
namespace softhca::device {

/// Takes the port's file lock. The result is empty if the port has an owner already.
os::Descriptor lock_port(const fabric::FabricFolder& folder, const fabric::Adapter& adapter);

/// Returns once the keeper has opened the port, or throws its reason for failing.
void start_keeper(const fabric::FabricFolder& folder, const fabric::Adapter& adapter,
                  os::Descriptor lock);

/// Returns once the port has an owner. If it has none, `take` is called with the port's lock, and
/// must open the port or start a keeper.
void await_owner(const fabric::FabricFolder& folder, const fabric::Adapter& adapter,
                 const std::function<void(os::Descriptor)>& take);

}  // namespace softhca::device
