#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/cli/top/activity.hpp"
#include "tools/cli/top/terminal.hpp"

namespace softhca::cli {

/// Lays out one frame of `softhca top`. Given a screen's size, it uses colour and leaves out what
/// does not fit.
std::vector<std::string> lay_out(const std::string& title, const std::vector<Activity>& adapters,
                                 std::optional<ScreenSize> size);

}  // namespace softhca::cli
