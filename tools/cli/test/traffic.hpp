#pragma once

#include <string>

#include "fabric/config/settings.hpp"

namespace softhca::cli {

/// Whether the fabric has had what --require-traffic asks, if anything. If not, it says so.
bool check_traffic(const device::Settings& settings, const std::string& program,
                   bool was_fabric_down);

}  // namespace softhca::cli
