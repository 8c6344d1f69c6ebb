// Follows the adapter's accesses to registered memory, and the program's calls of free().
#pragma once

#include "verbs-provider/strict/finding.hpp"

namespace softhca::provider::strict {

/// Call this before any memory is registered.
void start_memory_monitor();

inline constexpr os::AddressRange all_memory{0, UINTPTR_MAX};

/// Gives the allocator the freed blocks in `range` that have lost their last registration. The
/// caller holds no lock.
void release_unregistered(os::AddressRange range);

/// Gives the allocator all freed blocks, so that it can still complain of a damaged one at exit.
void empty_quarantine();

/// Reports if the bytes that are being posted lie in a block that was freed.
void require_allocated(const ibv_context& context, std::uint64_t id, const ByteRange& range);

}  // namespace softhca::provider::strict
