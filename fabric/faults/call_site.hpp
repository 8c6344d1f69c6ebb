#pragma once

#include <cstdint>
#include <string>

namespace softhca::fabric {

/// The place in a program from which the calling thread has entered the provider.
struct CallSite {
    /// For `site=`. It is a hash of the innermost callers' file names and offsets, so it does not
    /// depend on where the modules are loaded.
    std::uint32_t id = 0;
    /// A hash of the innermost caller alone, not counting rdma-core's libraries.
    std::uint32_t caller = 0;
    bool is_inside_rdmacm = false;  ///< librdmacm has made the call, on the program's behalf

    /// Call it under the object lock, so that no fork finds its own lock taken.
    static CallSite current();
    /// The callers, as os::describe_stack() prints them.
    static std::string describe_current();
};

}  // namespace softhca::fabric
