#pragma once

#include <array>

#include "os/capability.hpp"
#include "os/error.hpp"

namespace softhca::tests {

/// Takes a capability out of this thread's effective set, if it is there.
inline void drop_capability(unsigned capability) {
    __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
    std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
    os::check(syscall(SYS_capget, &header, sets.data()), "capget");
    sets[CAP_TO_INDEX(capability)].effective &= ~(1U << capability % 32);
    os::check(syscall(SYS_capset, &header, sets.data()), "capset");
}

}  // namespace softhca::tests
