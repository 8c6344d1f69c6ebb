#pragma once

// Tells the user when a process has a copy of rdma-core's libraries that cannot get the device.
namespace softhca::shim {

/// `caller` is code that has looked at a node of /dev/infiniband, as libibverbs does to list
/// devices. Only the shared library can be given our provider.
void check_for_private_libibverbs(const void* caller);

}  // namespace softhca::shim
