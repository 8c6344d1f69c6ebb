#pragma once

#include <string>
#include <string_view>

#include "os/error.hpp"
#include "tools/cli/help/outline.hpp"

// The command's outline, in the languages of man and of the shells.
namespace softhca::cli {

std::string as_man_page(const Outline& outline);
std::string as_bash(const Outline& outline);
std::string as_zsh(const Outline& outline);
std::string as_fish(const Outline& outline);

inline std::string completion(const Outline& outline, std::string_view shell) {
    if (shell == "bash") return as_bash(outline);
    if (shell == "zsh") return as_zsh(outline);
    if (shell == "fish") return as_fish(outline);
    throw os::Error(EINVAL, "say 'completion bash', 'completion zsh' or 'completion fish'");
}

}  // namespace softhca::cli
