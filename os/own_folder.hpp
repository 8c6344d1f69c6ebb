#pragma once

#include <filesystem>

namespace softhca::os {

/// The folder of the executable or shared object that this code is linked into.
std::filesystem::path own_folder();

}  // namespace softhca::os
