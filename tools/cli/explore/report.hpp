#pragma once

#include <string>
#include <string_view>

#include "tools/cli/explore/exploration.hpp"

namespace softhca::cli::explore {

/// The findings, and then how far the exploration has got.
std::string as_text(const Exploration& exploration);
std::string as_json(const Exploration& exploration);
/// Has a test case for each point.
std::string as_junit(const Exploration& exploration);

/// The points, each with its meaning and its stack.
std::string list_points(const Exploration& exploration);
/// One line without its end, such as "crash of rping: SIGSEGV at the address 0x8".
std::string headline_of(const Symptom& symptom);
/// All that as_text() says about a finding after its headline.
std::string details_of(const Exploration& exploration, const Exploration::Finding& finding);
/// Such as "12 of 80 points covered, 1 finding".
std::string progress_of(const Exploration& exploration);

std::string_view last_lines(std::string_view text, std::size_t count);
/// Makes each line printable, and puts spaces in front of it.
std::string indented(std::string_view lines, std::size_t spaces = 4);

}  // namespace softhca::cli::explore
