#pragma once

#include <cstddef>

#include "device/attachment.hpp"

// The provider's side of /dev/infiniband/rdma_cm. See ProviderHooks.
namespace softhca::provider::cm {

int open_channel(device::Attachment& attachment) noexcept;
int write_command(int channel, ino_t pipe, const void* data, std::size_t size);
void note_new_session() noexcept;

}  // namespace softhca::provider::cm
