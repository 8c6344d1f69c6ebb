#pragma once

#include <string_view>

#include "os/descriptor.hpp"

// What we need of /proc. It stays open from its first use, so that it still serves after chroot.
// All goes by way of thread-self, since /proc/self/fd is empty once the main thread has ended.
namespace softhca::os {

/// Returns a descriptor for the caller to close, or -1. It allocates nothing.
int open_in_proc(const char* path, int flags);

/// Opens a descriptor's file anew, with flags of its own. A failure is thrown as "<what>:
/// <reason>".
Descriptor reopen(int descriptor, int flags, std::string_view what);

/// The folder that has a link for each descriptor of the process. Empty if it cannot be opened.
Descriptor open_descriptor_folder();

}  // namespace softhca::os
