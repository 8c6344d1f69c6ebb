#pragma once

#include <atomic>

#include "device/memory/pinning/memory_observer.hpp"
#include "transport/memory.hpp"

namespace softhca::device {

class Context;

/// What --strict is told about registered memory.
class MemoryMonitor {
public:
    /// The adapter is about to read or write `range`. Returns `copy()`, which does that. The caller
    /// may hold any lock but the pin table's.
    virtual bool access(const Context& context, transport::Access access, os::AddressRange range,
                        os::FunctionRef<bool()> copy) = 0;

    /// The program is about to free a block that holds registered bytes. The arguments and the
    /// result are those of MemoryObserver::offer_to_monitor.
    virtual bool free(os::AddressRange block, MemoryObserver::Release release) = 0;

protected:
    ~MemoryMonitor() = default;
};

/// Null without --strict. It is set before any memory is registered.
inline constinit std::atomic<MemoryMonitor*> memory_monitor = nullptr;

}  // namespace softhca::device
