#pragma once

// The provider's hooks, loaded on first use. These calls leave errno alone.
namespace softhca::shim {

/// Whether this thread is running provider code on the shim's behalf.
bool inside_provider();

/// The tree that holds class/ and dev/. Null if there is none; the user has then been told why.
const char* sysfs_root();

void register_driver();

}  // namespace softhca::shim
