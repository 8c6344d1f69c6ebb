#pragma once

#include <exception>
#include <string_view>

namespace softhca::os {

enum class Verbosity { quiet, normal, verbose };

void set_verbosity(Verbosity verbosity);
Verbosity verbosity();

/// Writes one line to standard error, unless quiet, and at most 20 a second, unless verbose. It
/// raises no signal, allocates nothing, and drops the line if standard error has no room in 50 ms.
[[gnu::cold, gnu::noinline]] void warn(std::string_view line) noexcept;

/// The same with an error's text after `lead`, for handlers that may find memory exhausted.
[[gnu::cold, gnu::noinline]] void warn_of(std::string_view lead,
                                          const std::exception& error) noexcept;

/// The same, for what only --verbose shows.
[[gnu::cold, gnu::noinline]] void note(std::string_view line) noexcept;

}  // namespace softhca::os
