#pragma once

#include <sys/types.h>

#include <cstddef>

#include "device/cm/manager.hpp"

namespace softhca::provider::cm {

/// Does what a write to the kernel's rdma_cm device does, and returns 0 or the errno. Waiting for
/// an event is the only cancellation point.
int execute(device::cm::Manager& manager, int channel, ino_t pipe, const void* data,
            std::size_t size);

}  // namespace softhca::provider::cm
