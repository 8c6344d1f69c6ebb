#pragma once

#include <string>
#include <string_view>

#include "fabric/config/test_log.hpp"

// Takes a finding apart, into what varies from run to run and what is the same for one cause.
namespace softhca::cli::explore {

/// The name of the finding's process.
std::string name_in(const fabric::TestFinding& finding);
/// Empty if the finding does not tell it.
std::string pid_in(const fabric::TestFinding& finding);

/// The innermost frame of the finding's first stack that lies in the program, and not in the C or
/// C++ library or in rdma-core.
std::string_view place_in(const fabric::TestFinding& finding);

/// Leaves out addresses, QP numbers and counts.
std::string without_numbers(std::string_view text);

}  // namespace softhca::cli::explore
