#include "tools/study/figures.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tools/common/statistics.hpp"

namespace softhca::study {
namespace {

using Times = std::vector<Duration>;

double mean_of(Times& times) {
    return std::transform_reduce(times.begin(), times.end(), 0.0, std::plus(), seconds_in) /
           static_cast<double>(times.size());
}

double p99_of(Times& times) {
    return seconds_in(common::percentile(times, 99));
}

/// Returns a statistic of the messages' times in seconds, or NaN if the slowest are unfinished.
///
/// An endless flow always has messages in flight. They are ignored if none has waited longer than
/// the slowest finished message took, and if their waits would not raise the figure.
double if_complete(double (*statistic)(Times&), std::span<const FlowOutcome> flows) {
    constexpr double tolerance = 1.02;
    Times times;
    for (const FlowOutcome& flow : flows) {
        if (flow.unfinished > 0 && (!flow.is_endless || flow.has_failed)) return NAN;
        times.insert(times.end(), flow.times.begin(), flow.times.end());
    }
    if (times.empty()) return NAN;

    const double figure = statistic(times);
    const double slowest = seconds_in(std::ranges::max(times));
    for (const FlowOutcome& flow : flows) {
        for (const Duration wait : flow.waits) {
            if (seconds_in(wait) > tolerance * slowest) return NAN;
            if (seconds_in(wait) > figure) times.push_back(wait);
        }
    }
    return statistic(times) > tolerance * figure ? NAN : figure;
}

}  // namespace

Figures Figures::of(const Outcome& outcome, std::span<const FlowOutcome> flows) {
    const auto sum = [&](auto part) {
        double total = 0;
        for (const FlowOutcome& flow : flows) total += static_cast<double>(std::invoke(part, flow));
        return total;
    };
    const double bytes = sum(&FlowOutcome::bytes);
    const double squares = sum([](const FlowOutcome& flow) { return std::pow(flow.bytes, 2); });
    const double to_gbps = 8e-9 / seconds_in(outcome.measured);
    const sim::NetworkCounts& network = outcome.network;
    return {
        .goodput_gbps = bytes * to_gbps,
        .sent_gbps = static_cast<double>(network.sent_bytes) * to_gbps,
        .fairness = bytes * bytes / (static_cast<double>(flows.size()) * squares),  // Jain's index
        .messages = sum([](const FlowOutcome& flow) { return flow.times.size(); }),
        .mean_us = 1e6 * if_complete(mean_of, flows),
        .p99_us = 1e6 * if_complete(p99_of, flows),
        .mean_queue_kb = outcome.mean_queue / 1e3,
        .most_queue_kb = static_cast<double>(network.longest_queue) / 1e3,
        .pauses = static_cast<double>(network.pauses),
        .drops = static_cast<double>(network.drops),
        .marks = static_cast<double>(network.marks),
        .cnps = sum([](const FlowOutcome& flow) { return flow.counts.notifications; }),
        .retransmissions = sum([](const FlowOutcome& flow) { return flow.counts.retransmissions; }),
        .timeouts = sum([](const FlowOutcome& flow) { return flow.counts.timeouts; }),
        .failures = sum(&FlowOutcome::has_failed),
        .unfinished = sum(&FlowOutcome::unfinished)};
}

std::string figure_text(double figure) {
    if (std::isnan(figure)) return {};
    return figure < 1000 ? fmt::format("{:.4g}", figure) : fmt::format("{:.0f}", figure);
}

RunResult RunResult::of(std::size_t number, const Scenario& run, const Outcome& outcome) {
    RunResult result{number, run.choices, Figures::of(outcome, outcome.flows), {}, outcome.samples};
    for (const FlowOutcome& flow : outcome.flows) {
        result.flows.push_back(
            {flow.from, flow.to, Figures::of(outcome, {&flow, 1}), flow.last_completion});
    }
    result.notes = notes_on(run, outcome, result.figures);
    return result;
}

std::string RunResult::name() const {
    return fmt::format("{}", fmt::join(choices, "; "));
}

}  // namespace softhca::study
