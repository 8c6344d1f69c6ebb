#pragma once

#include <rdma/ib_user_ioctl_verbs.h>
#include <sys/types.h>

#include <cstdint>

#include "device/context/context.hpp"

// libibverbs asks the kernel for GIDs, and not the provider, so we answer that ioctl. Its fallback
// is sysfs, which takes a descriptor for each query and cannot be reached after chroot.
namespace softhca::provider {

/// Starts to answer the queries that arrive on `node`, the context's uverbs descriptor.
void start_gid_queries(device::Context& context, int node);
void stop_gid_queries(device::Context& context);

/// Returns 0 or the kernel's errno, or EPROTONOSUPPORT if no context has that node.
int query_gid(device::ProcessState& process_state, ino_t node, std::uint32_t index,
              ib_uverbs_gid_entry& entry);

}  // namespace softhca::provider
