#pragma once

#include "device/memory/pinning/memory_observer.hpp"

namespace softhca::shim {

/// Finds out which allocator the program has, and starts to tell of what is freed if that needs it.
void observe_heap(const device::MemoryObserver& observer);

}  // namespace softhca::shim
