#pragma once

#include "device/context/process_state.hpp"

// The provider's side of /dev/infiniband/rdma_cm. See ProviderHooks.
namespace softhca::provider::cm {

/// Call it before there is an Attachment, so that a fork takes rdma_cm's lock after that one's:
/// closing a device waits for the progress thread, which may be waiting to tell rdma_cm of a fault.
void prepare_for_forks();

int open_channel(device::Attachment& attachment) noexcept;
void note_new_session() noexcept;

}  // namespace softhca::provider::cm
