#pragma once

#include <string>

namespace softhca::cli {

/// Runs test_device() in a child, on a private fabric. Returns its verdict, or throws its output.
std::string run_self_test();

/// Moves data between two QPs through the machine's libibverbs. Returns an exit status.
int test_device();

}  // namespace softhca::cli
