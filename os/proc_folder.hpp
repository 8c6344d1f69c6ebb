#pragma once

#include <string_view>

#include "os/descriptor.hpp"

// Access to /proc, which we keep open from its first use so that it still works after chroot. Paths
// go through thread-self, since /proc/self/fd is empty once the main thread has ended.
namespace softhca::os {

/// Returns a descriptor for the caller to close, or -1. It allocates nothing.
int open_in_proc(const char* path, int flags);

/// Opens a descriptor's file again, with other flags. Throws a failure as "<what>: <reason>".
Descriptor reopen(int descriptor, int flags, std::string_view what);

/// The folder that has a link for each descriptor of the process. Empty if it cannot be opened.
Descriptor open_descriptor_folder();

}  // namespace softhca::os
