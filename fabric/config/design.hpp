#pragma once

#include <string_view>

#include "transport/design/design.hpp"

// These read NAME[,KEY=VALUE]..., and throw an os::Error that lists the valid choices.
namespace softhca::fabric {

/// NAME is a congestion scheme, or `none`.
void read_congestion(std::string_view spec, transport::Design& design);
void read_recovery(std::string_view spec, transport::Design& design);

}  // namespace softhca::fabric
