#pragma once

#include "device/cm/manager.hpp"
#include "verbs-provider/cm/write.hpp"

// The provider's side of /dev/infiniband/rdma_cm. See ProviderHooks.
namespace softhca::provider::cm {

int open_channel(device::ProcessState& process_state) noexcept;
void note_new_session() noexcept;

/// Throws if a fault fails `call`, which librdmacm carries out on the channel with this pipe.
void check_call(std::string_view call, ino_t pipe) EXCLUDES(device::the_object_lock);

/// Does what a write to the kernel's rdma_cm device does, short of waiting for an event.
CommandResult execute(device::cm::Manager& manager, int channel, ino_t pipe, const void* data,
                      std::size_t size) noexcept;

}  // namespace softhca::provider::cm
