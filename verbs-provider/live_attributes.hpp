#pragma once

#include <string_view>

#include "device/attachment.hpp"

// The sysfs tree is written once, and shared. What changes, or differs between processes, is put in
// place of its file at the moment that a program opens that.
namespace softhca::provider {

/// If `descriptor`, just opened at this canonical path, is a live attribute, makes it refer to the
/// present content. One that is open for writing node_desc then sets the description.
void refresh_attribute(device::Attachment& attachment, int descriptor, std::string_view path);

/// Whether this name in /dev/infiniband is the node of a device that a fault has removed.
bool is_removed_node(device::Attachment& attachment, std::string_view node);

}  // namespace softhca::provider
