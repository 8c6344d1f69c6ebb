#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>

#include "os/descriptor.hpp"

namespace softhca::os {

/// Readers see the old content or the new. One writer at a time may use it for a name.
void replace_file(const Descriptor& folder, const std::string& name, std::string_view content);
/// The same by way of another file than `name`.draft, and with another mode than 0644.
void replace_file(const Descriptor& folder, const std::string& name, std::string_view content,
                  const std::string& draft, mode_t mode);

}  // namespace softhca::os
