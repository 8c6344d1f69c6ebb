#pragma once

#include <string>
#include <vector>

namespace softhca::cli {

/// Parses the words that follow `softhca`, runs their subcommand, and returns the exit status.
int run_command_line(std::vector<std::string> words);

}  // namespace softhca::cli
