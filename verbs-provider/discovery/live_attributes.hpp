#pragma once

#include <string_view>

#include "device/context/process_state.hpp"
#include "verbs-provider/boundary/live_names.hpp"

// The sysfs tree is shared, and its files lag. What changes, or differs between processes, is
// worked out whenever a program reads it.
namespace softhca::provider {

/// If `descriptor`, just opened at this canonical path, is a live attribute, makes it refer to a
/// snapshot. One that is open for writing node_desc then sets the description.
void refresh_attribute(device::Attachment& attachment, int descriptor, std::string_view path);

/// Writes the present content into a snapshot. Throws the error with which a read must fail.
void renew_snapshot(device::Attachment& attachment, int writer, const SnapshotOrigin& origin);

/// Whether this name in /dev/infiniband is the node of a device that a fault has removed.
bool is_removed_node(device::Attachment& attachment, std::string_view node);

}  // namespace softhca::provider
