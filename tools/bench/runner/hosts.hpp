#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "os/descriptor.hpp"

namespace softhca::bench {

/// Two network namespaces that are joined by a veth pair, and reach nothing else. They have no
/// names, and vanish with this object and the last process in them.
class Hosts {
public:
    /// Throws an os::Error where the system does not allow this.
    Hosts();

    /// The namespaces that a process has to enter, in this order, to run on one of the hosts.
    std::vector<int> namespaces_of(std::uint32_t side) const;

private:
    os::Descriptor user_;  ///< empty if this process has the privileges without it
    std::array<os::Descriptor, 2> networks_;
};

}  // namespace softhca::bench
