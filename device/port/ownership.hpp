#pragma once

#include <functional>

#include "fabric/ipc/fabric_folder.hpp"

// A port has one owner: whoever holds a lock on its file in the fabric's folder. That is a program
// with --exclusive, or else a keeper, which is a second daemon that does nothing but serve the
// port. The fabric's own daemon could not: it may be in another network namespace and lack the
// privileges, and DPDK starts only once in a process.
namespace softhca::device {

/// Empty if the port has an owner.
os::Descriptor lock_port(const FabricFolder& folder, const Adapter& adapter);

/// Returns once the keeper has opened the port, or throws its reason for failing.
void start_keeper(const FabricFolder& folder, const Adapter& adapter, os::Descriptor lock);

/// Returns once the port has an owner. If it is to be had, `take` is given the lock to see to that.
void await_owner(const FabricFolder& folder, const Adapter& adapter,
                 const std::function<void(os::Descriptor)>& take);

}  // namespace softhca::device
