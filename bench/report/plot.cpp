// Four panels on logarithmic axes. There is no background, so every colour is a middle tone that
// shows on white as on black.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>

#include "bench/report/formats.hpp"

namespace softhca::bench {
namespace {

constexpr const char* ink = "#768390";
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

std::string escaped(std::string_view text) {
    std::string safe;
    for (const char letter : text) {
        switch (letter) {
        case '&': safe += "&amp;"; break;
        case '<': safe += "&lt;"; break;
        case '>': safe += "&gt;"; break;
        default: safe += static_cast<unsigned char>(letter) < ' ' ? ' ' : letter;
        }
    }
    return safe;
}

std::string label(double x, double y, std::string_view text, std::string_view attributes = "") {
    return fmt::format("<text x='{:.1f}' y='{:.1f}' {}>{}</text>\n", x, y, attributes,
                       escaped(text));
}

std::string segment(double x1, double y1, double x2, double y2, std::string_view attributes) {
    return fmt::format("<path d='M{:.1f} {:.1f}L{:.1f} {:.1f}' {}/>\n", x1, y1, x2, y2, attributes);
}

const char* colour_of(const Setup& setup) {
    if (setup.stack == Stack::tcp) return ink;
    if (setup.link == Link::shm) return "#2f81f7";
    if (setup.link == Link::dpdk) return "#2da44e";
    return setup.has_keepers ? "#bf5bd1" : "#db6d28";
}

/// A carrier is a dashed line in its link's colour.
std::string pen_of(const Setup& setup) {
    return fmt::format("fill='none' stroke='{}' {}", colour_of(setup),
                       setup.stack == Stack::carrier ? "stroke-width='1.5' stroke-dasharray='5 4'"
                                                     : "stroke-width='2.5'");
}

/// The first row of each contender.
std::vector<Row> contenders_in(std::vector<Row> rows) {
    const std::uint32_t smallest = rows.front().size;
    std::erase_if(rows, [&](const Row& row) { return row.size != smallest; });
    return rows;
}

std::string draw_legend(const std::vector<Row>& rows) {
    std::string svg;
    int place = 0;
    for (const Row& row : contenders_in(rows)) {
        const auto [column, line] = std::div(place++, 2);
        const double x = left_margin + 150 * column;
        const double y = 46 + 20 * line;
        svg += segment(x, y - 4, x + 28, y - 4, pen_of(row.setup));
        svg += label(x + 36, y, row.contender);
    }
    return svg;
}

std::string draw_grid(const std::vector<Row>& rows, const LogAxis& x, const LogAxis& y) {
    constexpr double label_width = 48;
    const std::string pen = fmt::format("stroke='{}' stroke-opacity='0.3'", ink);
    std::string svg;
    for (long power = std::lround(std::log10(y.low)); power <= std::lround(std::log10(y.high));
         ++power) {
        const double decade = std::pow(10, power);
        svg += segment(x.from, y(decade), x.to, y(decade), pen);
        svg += label(x.from - 8, y(decade) + 4, fmt::format("{:g}", decade), "text-anchor='end'");
    }
    double free_from = 0;
    for (const Row& row : rows) {
        if (x(row.size) < free_from) continue;
        free_from = x(row.size) + label_width;
        svg += segment(x(row.size), y.from, x(row.size), y.to, pen);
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
    for (const Row& contender : contenders_in(rows)) {
        std::string points;
        for (const Row& row : rows) {
            if (row.setup != contender.setup) continue;
            points += fmt::format("{:.1f},{:.1f} ", x(row.size), y(row.*panel.figure));
            svg += fmt::format("<circle cx='{:.1f}' cy='{:.1f}' r='{}' fill='{}'/>\n", x(row.size),
                               y(row.*panel.figure), row.setup.stack == Stack::carrier ? 2.0 : 3.5,
                               colour_of(row.setup));
        }
        svg += fmt::format("<polyline points='{}' {}/>\n", points, pen_of(contender.setup));
    }
    return svg;
}

}  // namespace

std::string as_svg(const Report& report) {
    std::string svg = fmt::format(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{0}' height='{1}' viewBox='0 0 {0} {1}' "
        "font-family='sans-serif' font-size='12' fill='{2}'>\n",
        canvas_width, top_margin + row_step + panel_height + 36, ink);
    svg += label(left_margin, 20, report.heading());
    if (report.rows.empty()) return svg + label(left_margin, 46, "No contender ran.") + "</svg>\n";

    svg += draw_legend(report.rows);
    int place = 0;
    for (const Panel& panel : panels) {
        const auto [row, column] = std::div(place++, 2);
        svg += draw_panel(report.rows, panel, left_margin + column * column_step,
                          top_margin + row * row_step);
    }
    return svg + "</svg>\n";
}

}  // namespace softhca::bench
