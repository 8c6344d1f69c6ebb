#pragma once

#include "os/address_range.hpp"

// AddressSanitizer and valgrind do not see a copy that the kernel makes. These announce one, so
// that the tools report it if the program has no such memory. Without the tools they do nothing.
namespace softhca::os::memory_checkers {

void note_read(AddressRange range);
/// The bytes count as defined afterwards.
void note_write(AddressRange range);

}  // namespace softhca::os::memory_checkers
