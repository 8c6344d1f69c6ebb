#pragma once

#include <cstddef>

#include "verbs-provider/library/ops.hpp"
#include "verbs-provider/library/private_abi.hpp"

namespace softhca::library {

/// What differs between releases of libibverbs, even under one private version.
struct Calibration {
    std::size_t context_offset;  ///< Of the ibv_context in its block.
    std::size_t port_attr_size;
    std::size_t qp_flag_offset;  ///< In a VerbsQp.
    OpTable table;               ///< Each op in the slot where this library looks for it.
};

/// Measures the library on a scratch device, and throws if a step fails. It is not thread-safe.
Calibration calibrate(const EntryPoints& entries, const Ops& ops,
                      void (*free_context)(ibv_context*));

}  // namespace softhca::library
