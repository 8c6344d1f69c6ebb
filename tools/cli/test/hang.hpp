#pragma once

#include <vector>

#include "fabric/config/settings.hpp"
#include "fabric/config/test_log.hpp"

namespace softhca::cli {

/// Says what each process of the running test waits for, and where the threads of those that use
/// RDMA are. The likeliest cause of the hang comes first. It may interrupt the processes' system
/// calls, so they should be ended next.
std::vector<fabric::TestFinding> explain_hang(const fabric::Settings& settings,
                                              const fabric::TestLog& log);

}  // namespace softhca::cli
