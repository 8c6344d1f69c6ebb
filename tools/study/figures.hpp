#pragma once

#include <span>
#include <string>
#include <vector>

#include "tools/study/simulation.hpp"

namespace softhca::study {

/// The figures of a run. One that does not exist, such as the mean of no messages, is NaN. So is a
/// time for which the slowest messages are unfinished.
struct Figures {
    double goodput_gbps;
    double sent_gbps;
    double fairness;
    double messages;
    double mean_us;
    double p99_us;
    double mean_queue_kb;
    double most_queue_kb;
    double pauses;
    double drops;
    double marks;
    double cnps;
    double retransmissions;
    double timeouts;
    double failures;
    double unfinished;

    /// Computes the figures of the given flows. The network's figures are those of the whole run.
    static Figures of(const Outcome& outcome, std::span<const FlowOutcome> flows);
};

/// Formats a figure with four significant digits, or all those before the point. NaN gives "".
std::string figure_text(double figure);

struct FlowResult {
    std::uint32_t from;
    std::uint32_t to;
    Figures figures;
    Duration last_completion;
};

struct RunResult {
    std::size_t number;  ///< from 1
    std::vector<std::string> choices;
    Figures figures;
    std::vector<FlowResult> flows;
    std::vector<Sample> samples;
    std::vector<std::string> notes;

    static RunResult of(std::size_t number, const Scenario& run, const Outcome& outcome);
    std::string name() const;
};

struct Results {
    std::string title;
    std::vector<std::string> swept_keys;
    std::vector<RunResult> runs;
};

/// Explains missing or surprising figures. Each note names a cause, and what to change.
std::vector<std::string> notes_on(const Scenario& run, const Outcome& outcome,
                                  const Figures& figures);

std::string notes_as_text(const Results& results);
std::string runs_as_table(const Results& results);
std::string runs_as_csv(const Results& results);
std::string flows_as_csv(const Results& results);
std::string samples_as_csv(const Results& results);
std::string as_plot(const Results& results);

}  // namespace softhca::study
