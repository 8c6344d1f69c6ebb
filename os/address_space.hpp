#pragma once

#include <cstddef>
#include <cstdint>

namespace softhca::os {

/// Whether this process can read, and if asked write, every byte of the range without a fault.
bool is_accessible(std::uintptr_t address, std::size_t length, bool for_writing);

}  // namespace softhca::os
