#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "tools/cli/explore/verdict.hpp"

namespace softhca::cli::explore {

/// What is known so far about the points of a test. The reports are made from it.
struct Exploration {
    struct Entry {
        Point point;
        Outcome outcome = Outcome::untried;
        transport::Duration duration{};
        std::optional<std::size_t> finding;  ///< its index, if that is the outcome

        /// Whether its fault has hit, and the run has been judged.
        bool is_covered() const { return outcome > Outcome::never_hit; }
    };

    struct Finding {
        Symptom symptom;
        std::size_t entry = 0;  ///< the index of the point that has shown it first
        std::string reproduce;  ///< a command line
        std::string output;     ///< the end of that run's
    };

    std::vector<std::string> program;
    std::uint64_t seed = 0;
    std::vector<Entry> entries;
    std::vector<Finding> findings;
    /// Those that still awaited their second run when the exploration was stopped.
    std::vector<Finding> suspects;
    std::optional<Stopped> stop;  ///< why it has ended early, if it has
    transport::Duration duration{};

    std::size_t covered() const { return std::ranges::count_if(entries, &Entry::is_covered); }
    std::size_t count(Outcome outcome) const {
        return std::ranges::count(entries, outcome, &Entry::outcome);
    }
};

}  // namespace softhca::cli::explore
