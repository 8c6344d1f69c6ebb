#pragma once

#include <ifaddrs.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "verbs-provider/boundary/live_names.hpp"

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

/// 0 or the errno.
int refresh_attribute(int descriptor, const char* path);
int renew_snapshot(int writer, const SnapshotOrigin& origin);
bool is_removed_node(std::string_view node);

/// A descriptor, or minus the errno.
int open_completion_channel();
/// 0 or the errno.
int query_gid(ino_t node, std::uint32_t index, ib_uverbs_gid_entry& entry);

/// A descriptor, or minus the errno.
int open_cm_channel();
/// 0 or the errno. A cancellation point.
int write_cm_command(int channel, ino_t pipe, const void* data, std::size_t size);
/// This one loads nothing.
void note_new_session();

// These fail with minus the errno.
int open_mad_node(std::string_view name, int flags);
ssize_t read_mad_node(int reader, ino_t pipe, void* data, std::size_t size);
ssize_t write_mad_node(int reader, ino_t pipe, const void* data, std::size_t size);
int control_mad_node(int reader, ino_t pipe, unsigned long request, void* argument);

}  // namespace softhca::shim
