#pragma once

#include <rdma/ib_user_ioctl_verbs.h>
#include <sys/types.h>

#include <cstdint>

#include "device/context/context.hpp"

// libibverbs asks the kernel for GIDs, not the provider. Its fallback, sysfs, would take a
// descriptor for each query, and is out of reach after chroot.
namespace softhca::provider {

/// Answers the queries that come by `node`, the context's uverbs descriptor, until told to stop.
void start_gid_queries(device::Context& context, int node);
void stop_gid_queries(device::Context& context);

/// Returns 0 or the kernel's errno, or EPROTONOSUPPORT if no context has that node.
int query_gid(device::Attachment& attachment, ino_t node, std::uint32_t index,
              ib_uverbs_gid_entry& entry);

}  // namespace softhca::provider
