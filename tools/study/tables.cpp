// The results as text: for the terminal, and as CSV.

#include <boost/algorithm/string/replace.hpp>
#include <fmt/format.h>

#include <array>
#include <cmath>

#include "tools/study/figures.hpp"

namespace softhca::study {
namespace {

struct Column {
    const char* name;
    double Figures::*figure;
    bool is_of_flows = true;  ///< false if only a whole run has the figure
};

constexpr auto figure_columns = std::to_array<Column>({
    {"goodput_gbps", &Figures::goodput_gbps},
    {"sent_gbps", &Figures::sent_gbps, false},
    {"fairness", &Figures::fairness, false},
    {"messages", &Figures::messages},
    {"mean_us", &Figures::mean_us},
    {"p99_us", &Figures::p99_us},
    {"mean_queue_kb", &Figures::mean_queue_kb, false},
    {"most_queue_kb", &Figures::most_queue_kb, false},
    {"pauses", &Figures::pauses, false},
    {"drops", &Figures::drops, false},
    {"marks", &Figures::marks, false},
    {"cnps", &Figures::cnps},
    {"retransmissions", &Figures::retransmissions},
    {"timeouts", &Figures::timeouts},
    {"failures", &Figures::failures},
    {"unfinished", &Figures::unfinished},
});

/// Returns the cells that begin a CSV line: the run's number or its heading, and the swept values.
std::string first_cells(std::string run, const std::vector<std::string>& texts) {
    for (const std::string& text : texts)
        run += ",\"" + boost::replace_all_copy(text, "\"", "\"\"") + '"';
    return run;
}

std::string first_cells(const RunResult& run) {
    return first_cells(std::to_string(run.number), run.choices);
}

std::string headings(bool is_for_flows) {
    std::string cells;
    for (const Column& column : figure_columns) {
        if (column.is_of_flows || !is_for_flows) cells += fmt::format(",{}", column.name);
    }
    return cells;
}

std::string cells_of(const Figures& figures, bool is_for_flows) {
    std::string cells;
    for (const Column& column : figure_columns) {
        if (column.is_of_flows || !is_for_flows) cells += ',' + figure_text(figures.*column.figure);
    }
    return cells;
}

}  // namespace

std::string runs_as_table(const Results& results) {
    std::string table;
    for (const RunResult& run : results.runs) {
        table +=
            fmt::format("run {}{}{}\n", run.number, run.choices.empty() ? "" : ": ", run.name());
    }
    table += fmt::format("\n{:16}", "run");
    for (const RunResult& run : results.runs) table += fmt::format("{:>10}", run.number);
    for (const Column& column : figure_columns) {
        table += fmt::format("\n{:16}", column.name);
        for (const RunResult& run : results.runs) {
            const std::string figure = figure_text(run.figures.*column.figure);
            table += fmt::format(" {:>9}", figure.empty() ? "-" : figure);
        }
    }
    return table + '\n';
}

std::string runs_as_csv(const Results& results) {
    std::string csv = first_cells("run", results.swept_keys) + headings(false) + '\n';
    for (const RunResult& run : results.runs)
        csv += first_cells(run) + cells_of(run.figures, false) + '\n';
    return csv;
}

std::string flows_as_csv(const Results& results) {
    std::string csv = first_cells("run", results.swept_keys) + ",from,to,last_completion_us" +
                      headings(true) + '\n';
    for (const RunResult& run : results.runs) {
        for (const auto& [from, to, figures, last_completion] : run.flows) {
            const double last = figures.messages > 0 ? 1e6 * seconds_in(last_completion) : NAN;
            csv += fmt::format("{},{},{},{}{}\n", first_cells(run), from, to, figure_text(last),
                               cells_of(figures, true));
        }
    }
    return csv;
}

std::string samples_as_csv(const Results& results) {
    std::string csv =
        first_cells("run", results.swept_keys) + ",time_us,goodput_gbps,queue_kb,unfinished\n";
    for (const RunResult& run : results.runs) {
        for (const auto& [time, goodput, queue, unfinished] : run.samples) {
            csv += fmt::format("{},{},{},{},{}\n", first_cells(run), figure_text(1e6 * time),
                               figure_text(goodput / 1e9), figure_text(queue / 1e3),
                               figure_text(unfinished));
        }
    }
    return csv;
}

}  // namespace softhca::study
