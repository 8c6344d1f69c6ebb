#pragma once

#include <string_view>

#include "device/context/process_state.hpp"
#include "verbs-provider/boundary/live_names.hpp"

// All processes of a fabric share the sysfs tree, and the daemon updates its files with a delay. So
// a value that changes, or differs between processes, is computed when a program reads it.
namespace softhca::provider {

/// If `descriptor`, just opened at this canonical path, is a live attribute, makes it refer to a
/// snapshot. If it is node_desc opened for writing, makes it refer to the stored description.
void refresh_attribute(device::ProcessState& process_state, int descriptor, std::string_view path);

/// Writes the present content into a snapshot. Throws the error with which a read must fail.
void renew_snapshot(device::ProcessState& process_state, int writer, const SnapshotOrigin& origin);

/// Whether this name in /dev/infiniband is the node of a device that a fault has removed.
bool is_removed_node(device::ProcessState& process_state, std::string_view node);

}  // namespace softhca::provider
