#pragma once

#include "os/descriptor.hpp"

namespace softhca::daemon {

/// Makes this process the keeper of the port that the process at `starter` names. A keeper is an
/// engine without QPs, which relays frames for the adapter's users. Returns when the last user has
/// gone.
void keep_port(const os::Descriptor& starter, const char* fabric);

}  // namespace softhca::daemon
