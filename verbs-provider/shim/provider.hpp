#pragma once

#include <sys/types.h>

#include <cstddef>

struct ifaddrs;

// The provider's hooks, loaded on first use. These calls leave errno alone.
namespace softhca::shim {

/// Whether this thread is running provider code on the shim's behalf.
bool inside_provider();

/// The lowest of the provider's own descriptors in a range, or -1. This one loads nothing.
int first_hidden_descriptor(unsigned first, unsigned last);

void amend_interfaces(ifaddrs* list);

/// The tree that holds class/ and dev/. Null if there is none; the user has then been told why.
const char* sysfs_root();

void register_driver();

/// A descriptor, or minus the errno.
int open_cm_channel();
/// 0 or the errno. A cancellation point.
int write_cm_command(int channel, ino_t pipe, const void* data, std::size_t size);
/// This one loads nothing.
void note_new_session();

}  // namespace softhca::shim
