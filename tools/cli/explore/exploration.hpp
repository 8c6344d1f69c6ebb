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
        std::string output;     ///< the last lines of that run's
    };

    std::vector<std::string> program;
    std::uint64_t seed = 0;
    std::vector<Entry> entries;
    std::vector<Finding> findings;
    /// Those that await their second run. Several may have one cause.
    std::vector<Finding> suspects;
    /// Those that did not come again.
    std::vector<Finding> unrepeated;
    std::optional<Stopped> stop;  ///< why it has ended early, if it has
    transport::Duration duration{};

    /// The index of the first of `known` that has the symptom's cause.
    static std::optional<std::size_t> place_among(const std::vector<Finding>& known,
                                                  const Symptom& symptom) {
        for (std::size_t index = 0; index < known.size(); ++index) {
            if (known[index].symptom.shares_cause_with(symptom)) return index;
        }
        return std::nullopt;
    }
    /// The first suspect of each cause.
    std::vector<Finding> distinct_suspects() const {
        std::vector<Finding> distinct;
        for (const Finding& suspect : suspects) {
            if (!place_among(distinct, suspect.symptom)) distinct.push_back(suspect);
        }
        return distinct;
    }
    /// One for each cause that has been seen, but that no finding stands for.
    std::vector<Finding> unconfirmed() const {
        std::vector<Finding> distinct = distinct_suspects();
        for (const Finding& one : unrepeated) {
            if (!place_among(distinct, one.symptom) && !place_among(findings, one.symptom))
                distinct.push_back(one);
        }
        return distinct;
    }
    std::size_t covered() const { return std::ranges::count_if(entries, &Entry::is_covered); }
    std::size_t count(Outcome outcome) const {
        return std::ranges::count(entries, outcome, &Entry::outcome);
    }
};

}  // namespace softhca::cli::explore
