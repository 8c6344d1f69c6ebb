#pragma once

#include <filesystem>

#include "tools/study/scenario.hpp"

namespace softhca::study {

/// Throws an os::Error that names the line, and what could stand there.
Study read_study(const std::filesystem::path& file);

}  // namespace softhca::study
