#pragma once

#include <map>
#include <optional>

#include "tools/cli/explore/exploration.hpp"
#include "tools/cli/explore/learning.hpp"

namespace softhca::cli::explore {

/// Tries the points of a test, and confirms and merges what they show.
class Explorer {
public:
    struct Options {
        bool expects_success = false;
        std::optional<transport::Duration> timeout;  ///< the user's, for every run
    };

    Explorer(Runner& runner, const TestCommand& command, const Lesson& lesson, Options options,
             Exploration& exploration)
        : runner_(runner),
          command_(command),
          lesson_(lesson),
          options_(options),
          exploration_(exploration) {}

    /// Fills in the exploration as it goes. May throw Stopped.
    void run();

private:
    /// Runs these points, `jobs` at a time, and confirms what they show.
    void try_points(const std::vector<std::size_t>& indices, std::size_t jobs);
    std::vector<std::size_t> points_with(Outcome outcome) const;
    Trial trial_for(std::size_t index) const;
    Verdict verdict_on(const RunResult& run) const;
    Exploration::Finding finding_of(const RunResult& run, Symptom symptom) const;
    /// Notes a point's result. A new symptom makes it a suspect.
    void take(const RunResult& run);
    /// Adds the point to the finding that has the same cause. Returns false if there is none.
    bool merge(std::size_t index, const Symptom& symptom);

    /// Waits for the running tests, and then runs one suspect of each cause again.
    void confirm_suspects();
    void start_confirming();
    /// Takes the result of a suspect's second run, or of a later one.
    void settle(const RunResult& run);
    /// Adds a confirmed finding unless its cause is known, and merges the suspects that share it.
    void accept(Exploration::Finding finding);

    Runner& runner_;
    const TestCommand& command_;
    const Lesson& lesson_;
    Options options_;
    Exploration& exploration_;
    std::map<std::size_t, int> attempts_;  ///< to confirm, by point
    /// The longest that a run has taken which seemed to hang, and then ended by itself.
    transport::Duration slowest_end_{};
};

}  // namespace softhca::cli::explore
