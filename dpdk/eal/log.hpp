#pragma once

#include <string>

// Whatever DPDK writes to standard error is kept here instead, to explain a failure.
namespace softhca::dpdk {

/// What was logged since the last call, as " (DPDK: line; line)", or nothing.
std::string take_log();

/// From now on, the log is also written to standard error.
void echo_log();

}  // namespace softhca::dpdk
