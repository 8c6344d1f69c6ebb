#pragma once

#include <vector>

#include "fabric/config/test_log.hpp"
#include "tools/cli/test/thread_stack.hpp"
#include "tools/common/process.hpp"

namespace softhca::cli {

/// Signals the processes' threads, and returns the stacks that the shim then logs, by thread. It
/// leaves out a thread that is stopped, or in which the signal would not reach a handler.
std::vector<ThreadStack> request_stacks(const std::vector<common::ProcessInfo>& processes,
                                        const fabric::TestLog& log);

}  // namespace softhca::cli
