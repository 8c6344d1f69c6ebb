#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "fabric/faults/rule.hpp"
#include "fabric/ipc/subnet.hpp"
#include "fabric/telemetry/counter_names.hpp"

// The files of a port's folder in sysfs whose content changes. The provider works one out for a
// program that reads it, and the daemon writes all into its trees. Paths start at that folder.
namespace softhca::device {

/// All that they depend on, other than the counts.
struct PortFacts {
    Condition condition;
    bool is_link_down = false;  ///< of a network port
    EndPort end_port;           ///< on InfiniBand

    bool operator==(const PortFacts&) const = default;
};

/// Those that are no counters.
std::vector<std::string> status_paths(const Adapter& adapter);

/// A line, or nothing if the file never changes. It is empty where Linux fails a read with EINVAL,
/// as it does for the attributes of a GID that is not in use.
std::optional<std::string> status_content(const Adapter& adapter, const PortFacts& facts,
                                          std::string_view path);

/// Null if the path is no counter's.
const NamedCounter* counter_at(std::string_view path);
std::string counter_content(const NamedCounter& counter, const Counters& counters);

}  // namespace softhca::device
