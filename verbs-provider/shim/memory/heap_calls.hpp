#pragma once

#include "device/memory/pinning/memory_observer.hpp"

namespace softhca::shim {

/// Finds out which allocator the program has, and starts to report freed blocks to the observer if
/// that allocator's own unmapping bypasses the shim.
void observe_heap(const device::MemoryObserver& observer);

}  // namespace softhca::shim
