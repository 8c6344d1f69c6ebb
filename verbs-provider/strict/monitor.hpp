// Follows the adapter's accesses to registered memory, and the program's calls of free().
#pragma once

#include "verbs-provider/strict/finding.hpp"

namespace softhca::provider::strict {

/// Call this before any memory is registered.
void start_memory_monitor();

/// Reports if the bytes that are being posted lie in a block that was freed.
void require_allocated(const ibv_context& context, std::uint64_t id, const ByteRange& range);

}  // namespace softhca::provider::strict
