#pragma once

#include <cstddef>
#include <cstdint>

#include "os/cpu.hpp"

namespace softhca::os {

/// The per-thread state that the shim, the provider and the thread's signal handlers share.
struct ThreadState {
    unsigned deferrals = 0;              ///< how many SignalDeferrals it is inside
    unsigned memory_calls = 0;           ///< how many observed memory calls it is inside
    bool holds_pin_table = false;        ///< during an observed memory call
    bool has_polled_work = false;        ///< since its last empty poll of a CQ
    std::uint64_t deferred_signals = 0;  ///< bit 0 is signal 1

    /// The state lies in the shim's static thread-local storage, at this offset from every thread's
    /// pointer. An access to the provider's own storage would cost a call, which may allocate.
    static inline std::ptrdiff_t offset = 0;

    /// Null in a process that has no shim.
    static ThreadState* current() {
        return offset != 0 ? reinterpret_cast<ThreadState*>(thread_identity() + offset) : nullptr;
    }
};

}  // namespace softhca::os
