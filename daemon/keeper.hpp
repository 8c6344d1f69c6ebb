#pragma once

#include "os/descriptor.hpp"

namespace softhca::fabric {

/// Makes this process the keeper of the port that `starter` names: an engine with no QPs, which
/// relays for the adapter's users. Returns when the last of them has gone.
void keep_port(const os::Descriptor& starter, const char* fabric);

}  // namespace softhca::fabric
