#pragma once

#include <string>

#include "fabric/config/settings.hpp"

namespace softhca::cli {

/// `softhca top`. Returns when the user quits, or after one frame if there is no terminal.
void show_top(const device::Settings& settings, const std::string& interval);

}  // namespace softhca::cli
