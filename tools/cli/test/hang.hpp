#pragma once

#include <vector>

#include "fabric/config/test_log.hpp"

namespace softhca::cli {

/// Says what each process of the running test waits for.
std::vector<fabric::TestFinding> explain_hang();

}  // namespace softhca::cli
