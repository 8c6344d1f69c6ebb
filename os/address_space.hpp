#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace softhca::os {

/// Whether this process can read, and if asked write, every byte of the range without a fault.
bool is_accessible(std::uintptr_t address, std::size_t length, bool for_writing);

/// Returns false, with errno set, if some page could not be faulted in or the kernel is too old.
bool fault_in(std::uintptr_t address, std::size_t length, bool for_writing);

// Copies through the kernel, which fail where a plain copy would raise a signal.
bool copy_from_unchecked(std::span<std::uint8_t> to, std::uintptr_t from);
bool copy_to_unchecked(std::uintptr_t to, std::span<const std::uint8_t> from);

}  // namespace softhca::os
