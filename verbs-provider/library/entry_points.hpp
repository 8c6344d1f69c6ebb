#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>

#include "verbs-provider/library/private_abi.hpp"

namespace softhca::library {

/// The functions of the loaded libibverbs that a provider calls.
struct EntryPoints {
    void (*register_driver)(const DeviceOps*);
    /// Takes over `command_fd`, even if it fails. The block is from calloc.
    ContextBlock* (*allocate_context)(ibv_device*, int command_fd, std::size_t size, void* offset,
                                      std::uint32_t driver_id);
    void (*set_ops)(ContextBlock*, const OpTable*);
    /// Closes the context's descriptors, but does not free it.
    void (*uninit_context)(ContextBlock*);

    decltype(&ibv_open_device) open_device;
    decltype(&ibv_close_device) close_device;
    decltype(&ibv_is_fork_initialized) is_fork_initialized;
    decltype(&ibv_qp_to_qp_ex) qp_to_qp_ex;
    decltype(&ibv_query_qp_data_in_order) query_qp_data_in_order;
};

/// Looks them up through a dlopen handle, or throws the name of one that is missing.
EntryPoints find_entry_points(void* handle);

}  // namespace softhca::library
