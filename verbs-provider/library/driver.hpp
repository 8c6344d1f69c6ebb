#pragma once

#include <infiniband/verbs.h>

#include <string_view>

#include "verbs-provider/library/ops.hpp"

namespace softhca::library {

/// All that libibverbs needs of a provider. None of these functions may throw.
struct Driver {
    bool (*matches)(std::string_view device_name);

    /// Sets the context's async_fd and num_comp_vectors, and returns the driver's state for it.
    /// On failure returns null with errno set.
    void* (*open)(std::string_view device_name, ibv_context* context);

    /// Frees what `open` made, including async_fd, but not the context itself.
    void (*close)(ibv_context* context);

    Ops ops;
};

/// Registers a copy of the driver with the libibverbs that the program has loaded. It does nothing
/// if none is loaded yet, or when called again. If the library cannot be calibrated, it says why.
void register_driver(const Driver& driver) noexcept;

/// After ibv_fork_init, the library marks the pages of a new region MADV_DONTFORK, which real
/// pinning needs. A child would then lack the rest of the heap in those pages, which our fork
/// handler uses. This undoes the marking.
void keep_in_children(const void* address, std::size_t length);

/// The end of every context that we allocate.
struct ContextTail {
    ibv_context context;
    void* state;
};

/// What Driver::open returned for this context.
inline void* state_of(ibv_context* context) {
    return reinterpret_cast<ContextTail*>(context)->state;
}

}  // namespace softhca::library
