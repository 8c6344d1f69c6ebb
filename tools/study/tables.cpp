// The results as text: for the terminal, and as CSV.

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "tools/study/figures.hpp"

namespace softhca::study {
namespace {

struct Column {
    const char* name;
    double Figures::*figure;
    bool is_of_flows = true;  ///< as opposed to the network's, or of all flows together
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

/// The cells that begin a line: the run's number or its heading, and what the sweep has varied.
std::string first_cells(const std::string& run, const std::vector<std::string>& texts) {
    std::string line = run;
    for (const std::string& text : texts) {
        line += ",\"";
        for (const char letter : text) line.append(letter == '"' ? 2 : 1, letter);
        line += '"';
    }
    return line;
}

/// `rows` is given each run, and the cells that begin its lines.
template <typename Rows>
std::string csv_of(const Results& results, const std::string& headings, Rows rows) {
    std::string csv = first_cells("run", results.swept_keys) + headings + '\n';
    for (int number = 0; const RunResult& run : results.runs) {
        csv += rows(run, first_cells(std::to_string(++number), run.choices));
    }
    return csv;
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
    for (int number = 0; const RunResult& run : results.runs) {
        table += fmt::format("run {}{}{}\n", ++number, run.choices.empty() ? "" : ": ", run.name());
    }
    table += fmt::format("\n{:16}", "run");
    for (std::size_t number = 1; number <= results.runs.size(); ++number)
        table += fmt::format("{:>10}", number);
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
    return csv_of(results, headings(false), [](const RunResult& run, const std::string& start) {
        return start + cells_of(run.figures, false) + '\n';
    });
}

std::string flows_as_csv(const Results& results) {
    return csv_of(results, ",from,to,last_completion_us" + headings(true),
                  [](const RunResult& run, const std::string& start) {
                      std::string lines;
                      for (const FlowResult& flow : run.flows) {
                          const double last = flow.figures.messages > 0
                                                  ? 1e6 * seconds_in(flow.last_completion)
                                                  : NAN;
                          lines += fmt::format("{},{},{},{}{}\n", start, flow.from, flow.to,
                                               figure_text(last), cells_of(flow.figures, true));
                      }
                      return lines;
                  });
}

std::string samples_as_csv(const Results& results) {
    return csv_of(results, ",time_us,goodput_gbps,queue_kb,unfinished",
                  [](const RunResult& run, const std::string& start) {
                      std::string lines;
                      for (const Sample& sample : run.samples) {
                          lines += fmt::format(
                              "{},{},{},{},{}\n", start, figure_text(1e6 * sample.time),
                              figure_text(sample.goodput / 1e9), figure_text(sample.queue / 1e3),
                              figure_text(sample.unfinished));
                      }
                      return lines;
                  });
}

}  // namespace softhca::study
