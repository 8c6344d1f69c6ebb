#pragma once

#include <cstdint>
#include <optional>

#include "fabric/ipc/subnet.hpp"
#include "os/descriptor.hpp"

// What root has written to an adapter's node_desc in sysfs. It is a file in the fabric's state
// folder, because stdio writes where the shim cannot see it.
namespace softhca::fabric {

using NodeDescription = decltype(EndPort::description);

/// Opens an empty file. What is written to it becomes the description.
os::Descriptor open_node_description(const os::Descriptor& folder, std::uint64_t guid);

/// Empty if none has been written.
std::optional<NodeDescription> read_node_description(const os::Descriptor& folder,
                                                     std::uint64_t guid);

}  // namespace softhca::fabric
