#pragma once

#include <string_view>

namespace softhca::os {

enum class Verbosity { quiet, normal, verbose };

void set_verbosity(Verbosity verbosity);
Verbosity verbosity();

/// Writes one line to standard error, unless quiet. A flood of lines is thinned out. It raises no
/// signal, allocates nothing, and drops the line if standard error has no room within a moment.
[[gnu::cold, gnu::noinline]] void warn(std::string_view line) noexcept;

/// The same, for what only --verbose shows.
[[gnu::cold, gnu::noinline]] void note(std::string_view line) noexcept;

}  // namespace softhca::os
