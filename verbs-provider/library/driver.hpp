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

    /// Frees what `open` made, async_fd included. The context itself goes afterwards.
    void (*close)(ibv_context* context);

    Ops ops;
};

/// Offers a copy of the driver to the libibverbs that the program has loaded. Does nothing if there
/// is none yet, or the second time. A library that cannot be calibrated gets no driver, and the
/// user one line that says why.
void register_driver(const Driver& driver) noexcept;

/// After ibv_fork_init, the library withholds the pages of a new region from children, for the sake
/// of pinning. We pin nothing, and a child would miss the rest of the heap in those pages, which
/// our own fork handler needs. This gives them back.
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
