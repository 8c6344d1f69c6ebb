// The notes under a study's table, which say why a figure is missing or surprising.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "tools/study/figures.hpp"
#include "transport/rc/syndrome.hpp"

namespace softhca::study {
namespace {

using sim::NetworkCounts;

std::string in_kb(std::size_t bytes) {
    return figure_text(static_cast<double>(bytes) / 1e3) + " kB";
}

/// Whether a connection has been silent for longer than a round trip through the longest queue.
bool has_stalled(const Scenario& run, const Outcome& outcome) {
    const std::size_t ahead = outcome.network.longest_queue + run.largest_frame();
    const Duration one_way = 2 * run.delay + transport::time_on_wire(ahead, run.switch_config.rate);
    return std::ranges::any_of(
        outcome.flows, [&](const FlowOutcome& flow) { return flow.stall_time > 2 * one_way; });
}

std::string why_times_are_missing(const Scenario& run, const Outcome& outcome,
                                  const Figures& figures) {
    std::vector<std::string_view> missing;
    if (std::isnan(figures.mean_us)) missing.emplace_back("mean_us");
    if (std::isnan(figures.p99_us)) missing.emplace_back("p99_us");
    if (missing.empty() || figures.unfinished == 0) return {};

    const std::string note = fmt::format("The slowest messages are unfinished, so there is no {}. ",
                                         fmt::join(missing, " or "));
    if (figures.failures > 0) return note + "Connections ran out of retries: raise `retries`.";
    if (std::ranges::any_of(outcome.flows, &FlowOutcome::is_repeating))
        return note + "They keep starting over after a loss, and what is discarded is no goodput.";
    if (outcome.has(&NetworkCounts::drops) && has_stalled(run, outcome)) {
        return note + fmt::format(
                          "A lost packet may be waiting for the time-out of {} ms: shorten "
                          "`timeout`, or lengthen `duration`.",
                          figure_text(1e3 * seconds_in(transport::ack_timeout(run.timeout))));
    }
    return note + "Lengthen `duration` to see whether they finish.";
}

std::string why_the_switch_dropped(const Scenario& run, const Outcome& outcome) {
    if (!outcome.has(&NetworkCounts::overflows)) return {};
    const std::string note = fmt::format("Frames were dropped because the buffer of {} ",
                                         in_kb(run.switch_config.bytes));
    if (!run.switch_config.has_flow_control())
        return note + "was full. Raise `buffer`, or turn on flow control with `pfc`.";

    const std::size_t each = run.switch_config.pause_above + run.headroom();
    const std::size_t needed = run.fan_in() * each;
    // A pause does not stop acknowledgements, so they can fill even a buffer of that size.
    if (needed <= run.switch_config.bytes)
        return note + "is too small for flow control. Leave out `buffer`.";
    return note + fmt::format(
                      "is too small for flow control. Leave out `buffer`, or give {}kB: a port has "
                      "a fan-in of {}, and each host can queue {} before its pause takes effect.",
                      (needed + 999) / 1000, run.fan_in(), in_kb(each));
}

std::string why_nothing_was_marked(const Scenario& run, const Outcome& outcome) {
    const transport::CongestionScheme* algorithm = run.design().congestion;
    if (algorithm == nullptr || outcome.has(&NetworkCounts::marks)) return {};
    if (!run.switch_config.marking) {
        return fmt::format("{} got no marks, since `ecn` is \"off\". Leave out `ecn` to have them.",
                           algorithm->name);
    }
    if (!outcome.has(&NetworkCounts::overflows) && !outcome.has(&NetworkCounts::pauses)) return {};
    return fmt::format("{} got no marks, since the switch dropped or paused first. Lower `ecn`.",
                       algorithm->name);
}

std::string why_rates_are_low(const Outcome& outcome, const Figures& figures) {
    if (figures.unfinished > 0 || std::ranges::any_of(outcome.flows, &FlowOutcome::is_endless))
        return {};
    if (figures.messages == 0)
        return "All messages finished within `warm-up`, which the figures leave out. Shorten it.";
    return "All messages finished, and the rates and mean_queue_kb include the idle time after "
           "them.";
}

}  // namespace

std::vector<std::string> notes_on(const Scenario& run, const Outcome& outcome,
                                  const Figures& figures) {
    std::vector notes{why_the_switch_dropped(run, outcome), why_nothing_was_marked(run, outcome),
                      why_times_are_missing(run, outcome, figures),
                      why_rates_are_low(outcome, figures)};
    std::erase(notes, "");
    return notes;
}

std::string notes_as_text(const Results& results) {
    struct Note {
        std::string_view text;
        std::vector<std::size_t> runs;
    };
    std::vector<Note> notes;
    for (const RunResult& run : results.runs) {
        for (const std::string_view text : run.notes) {
            auto same = std::ranges::find(notes, text, &Note::text);
            if (same == notes.end()) same = notes.insert(same, {text});
            same->runs.push_back(run.number);
        }
    }
    std::string lines;
    for (const auto& [text, runs] : notes) {
        lines +=
            fmt::format("Run{} {}: {}\n", runs.size() > 1 ? "s" : "", fmt::join(runs, ", "), text);
    }
    return lines;
}

}  // namespace softhca::study
