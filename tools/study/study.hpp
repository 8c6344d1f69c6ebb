#pragma once

#include <filesystem>
#include <string_view>

#include "fabric/config/help.hpp"

namespace softhca::study {

/// `softhca study`: prints a table, and writes the CSV files and the plot into `output`.
void run_study(const std::filesystem::path& file, const std::filesystem::path& output);

/// Describes the keys of one table of a study file. The top of the file is the table "".
std::vector<fabric::HelpEntry> key_help(std::string_view table);

}  // namespace softhca::study
