#pragma once

#include <string>

#include "tools/cli/help/outline.hpp"

// These generate the manual page and the shells' completion scripts.
namespace softhca::cli {

std::string as_man_page(const Outline& outline);
std::string as_bash(const Outline& outline);
std::string as_zsh(const Outline& outline);
std::string as_fish(const Outline& outline);

}  // namespace softhca::cli
