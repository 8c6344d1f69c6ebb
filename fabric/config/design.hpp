#pragma once

#include <string_view>

#include "transport/design/design.hpp"

// These read NAME[,KEY=VALUE]..., and throw an os::Error that says what could stand instead.
namespace softhca::device {

/// none, or a congestion scheme
void read_congestion(std::string_view spec, transport::Design& design);
void read_recovery(std::string_view spec, transport::Design& design);

}  // namespace softhca::device
