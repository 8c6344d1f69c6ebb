#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tools/cli/base/subcommands.hpp"

namespace softhca::cli::explore {

/// How one run of the test differs from the others.
struct Trial {
    std::string fault;  ///< empty for none
    transport::Duration timeout{};
    bool allows_strict = true;
    bool requires_traffic = false;
};

/// Makes the `softhca test` command of each run, from the options that the user gave to explore.
class TestCommand {
public:
    TestCommand(const Invocation& invocation, const fabric::Settings& settings);

    std::uint64_t seed() const { return seed_; }
    std::vector<std::string> words_for(const Trial& trial) const;

private:
    std::uint64_t seed_;
    std::vector<std::string> options_;  ///< those that are the same in every run
    std::string strict_;
    std::string faults_;
    bool has_traffic_demand_;
    std::vector<std::string> program_;
};

/// Joins the words into one line for a shell.
std::string command_line_of(const std::vector<std::string>& words);

}  // namespace softhca::cli::explore
