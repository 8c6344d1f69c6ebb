#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>

#include "os/descriptor.hpp"

namespace softhca::os {

/// Replaces a file atomically, by writing the file `draft` and renaming it. The draft's default
/// name is `name`.draft, so only one writer at a time may replace a file.
void replace_file(const Descriptor& folder, const std::string& name, std::string_view content,
                  std::string draft = {}, mode_t mode = 0644);

}  // namespace softhca::os
