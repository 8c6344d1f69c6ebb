// Four panels on logarithmic axes.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>

#include "tools/bench/report/report.hpp"
#include "tools/plot/svg.hpp"

namespace softhca::bench {
namespace {

using namespace plot;

constexpr double canvas_width = 920;
constexpr double panel_width = 380;
constexpr double panel_height = 230;
constexpr double left_margin = 60;
constexpr double top_margin = 110;
constexpr double column_step = 450;
constexpr double row_step = 300;

struct Panel {
    const char* title;
    double Row::*figure;
};

constexpr std::array panels{
    Panel{"Median latency, one way (µs)", &Row::latency},
    Panel{"99th percentile latency, one way (µs)", &Row::latency_p99},
    Panel{"Bandwidth (Gb/s)", &Row::bandwidth},
    Panel{"Rate (million messages a second)", &Row::rate},
};

/// Maps values from `low` to `high` onto positions from `from` to `to`.
struct LogAxis {
    double low, high, from, to;

    double operator()(double value) const {
        return std::lerp(from, to, low < high ? std::log(value / low) / std::log(high / low) : 0.5);
    }
};

const char* colour_of(const Setup& setup) {
    if (setup.is_between_hosts) return setup.stack == Stack::tcp ? "#bf9b00" : "#e5484d";
    if (setup.stack == Stack::tcp) return text_colour;
    if (setup.link == Link::shm) return "#2f81f7";
    if (setup.link == Link::dpdk) return "#2da44e";
    return setup.has_keepers ? "#bf5bd1" : "#db6d28";
}

/// A carrier is a dashed line in its link's colour.
std::string line_style_of(const Setup& setup) {
    return fmt::format("fill='none' stroke='{}' {}", colour_of(setup),
                       setup.stack == Stack::carrier ? "stroke-width='1.5' stroke-dasharray='5 4'"
                                                     : "stroke-width='2.5'");
}

/// Returns one row for each backend.
std::vector<Row> backends_in(std::vector<Row> rows) {
    const std::uint32_t smallest = rows.front().size;
    std::erase_if(rows, [&](const Row& row) { return row.size != smallest; });
    return rows;
}

std::string draw_legend(const std::vector<Row>& rows) {
    std::string svg;
    int place = 0;
    for (const Row& row : backends_in(rows)) {
        const auto [column, line] = std::div(place++, 2);
        const double x = left_margin + 138 * column;
        const double y = 46 + 20 * line;
        svg += segment(x, y - 4, x + 28, y - 4, line_style_of(row.setup));
        svg += label(x + 36, y, row.backend);
    }
    return svg;
}

std::string draw_grid(const std::vector<Row>& rows, const LogAxis& x, const LogAxis& y) {
    constexpr double label_width = 48;
    std::string svg;
    for (long power = std::lround(std::log10(y.low)); power <= std::lround(std::log10(y.high));
         ++power) {
        const double decade = std::pow(10, power);
        svg += grid_line(x.from, y(decade), x.to, y(decade));
        svg += label(x.from - 8, y(decade) + 4, fmt::format("{:g}", decade), "text-anchor='end'");
    }
    double free_from = 0;
    for (const Row& row : rows) {
        if (x(row.size) < free_from) continue;
        free_from = x(row.size) + label_width;
        svg += grid_line(x(row.size), y.from, x(row.size), y.to);
        svg += label(x(row.size), y.from + 18, size_text(row.size), "text-anchor='middle'");
    }
    return svg;
}

std::string draw_panel(const std::vector<Row>& rows, const Panel& panel, double left, double top) {
    const auto [least, most] = std::ranges::minmax(rows, {}, panel.figure);
    const LogAxis x{1.0 * rows.front().size, 1.0 * rows.back().size, left, left + panel_width};
    const LogAxis y{std::pow(10, std::floor(std::log10(least.*panel.figure))),
                    std::pow(10, std::floor(std::log10(most.*panel.figure)) + 1),
                    top + panel_height, top};

    std::string svg = label(left, top - 12, panel.title, "font-size='14' font-weight='bold'");
    svg += draw_grid(rows, x, y);
    for (const Row& backend : backends_in(rows)) {
        std::string points;
        for (const Row& row : rows) {
            if (row.setup != backend.setup) continue;
            points += fmt::format("{:.1f},{:.1f} ", x(row.size), y(row.*panel.figure));
            svg += fmt::format("<circle cx='{:.1f}' cy='{:.1f}' r='{}' fill='{}'/>\n", x(row.size),
                               y(row.*panel.figure), row.setup.stack == Stack::carrier ? 2.0 : 3.5,
                               colour_of(row.setup));
        }
        svg += fmt::format("<polyline points='{}' {}/>\n", points, line_style_of(backend.setup));
    }
    return svg;
}

}  // namespace

std::string as_svg(const Report& report) {
    constexpr double height = top_margin + row_step + panel_height + 36;
    std::string svg = label(left_margin, 20, report.heading());
    if (report.rows.empty())
        return picture(canvas_width, height, svg + label(left_margin, 46, "No backend ran."));

    svg += draw_legend(report.rows);
    int place = 0;
    for (const Panel& panel : panels) {
        const auto [row, column] = std::div(place++, 2);
        svg += draw_panel(report.rows, panel, left_margin + column * column_step,
                          top_margin + row * row_step);
    }
    return picture(canvas_width, height, svg);
}

}  // namespace softhca::bench
