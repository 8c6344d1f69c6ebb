#pragma once

#include <filesystem>

namespace softhca::study {

/// `softhca study`: prints a table, and writes the CSV files and the plot into `output`.
void run_study(const std::filesystem::path& file, const std::filesystem::path& output);

}  // namespace softhca::study
