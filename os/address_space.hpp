#pragma once

#include <cstdint>
#include <span>

#include "os/address_range.hpp"

// Queries about the program's memory, and copies that cannot fault. None of them allocates or
// passes through a memory hook, so they may run inside the program's allocator.
namespace softhca::os {

/// Whether this process can read, and if asked write, every byte of the range without a fault. It
/// needs no descriptor, and its cost does not depend on the mappings outside the range.
bool is_accessible(AddressRange range, bool for_writing);

/// Returns false, with errno set, if some page could not be faulted in or the kernel is too old.
bool fault_in(AddressRange range, bool for_writing);

bool is_mapped(std::uintptr_t address);

/// Whether a page of anonymous memory that was resident has been unmapped or emptied since.
bool was_discarded(std::uintptr_t page);

/// The start of `pages` that lies in one mapping. The result may be one page shorter than that.
AddressRange first_mapping_in(AddressRange pages);

// Copies through the kernel, which fail where a plain copy would raise a signal.
bool try_copy_from(std::span<std::uint8_t> to, std::uintptr_t from);
bool try_copy_to(std::uintptr_t to, std::span<const std::uint8_t> from);

// The same for pages whose `protection` may forbid the copy. The caller keeps that from changing.
bool copy_from_protected(std::span<std::uint8_t> to, std::uintptr_t from, int protection);
bool copy_to_protected(std::uintptr_t to, std::span<const std::uint8_t> from, int protection);

}  // namespace softhca::os
