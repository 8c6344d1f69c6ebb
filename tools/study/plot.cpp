// Two panels over time with a line for each run, and below them a row of bars for each.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "tools/plot/svg.hpp"
#include "tools/study/figures.hpp"

namespace softhca::study {
namespace {

using plot::label;

constexpr double picture_width = 920;
constexpr double margin = 56;
constexpr double curve_top = 64;
constexpr double curve_width = 380;
constexpr double curve_height = 200;
constexpr double bars_top = curve_top + curve_height + 64;
constexpr double bars_row = 40;
constexpr const char* bold = "font-weight='bold'";

constexpr std::array colours{"#2f81f7", "#db6d28", "#2da44e", "#bf5bd1",
                             "#d4a72c", "#1b9aaa", "#e5534b"};

const char* colour_of(const RunResult& run) {
    return colours[(run.number - 1) % colours.size()];
}

/// Runs that share a colour differ in their dashes.
std::string line_of(const RunResult& run) {
    const std::size_t dash = 2 * ((run.number - 1) / colours.size());
    return fmt::format("stroke='{}' stroke-width='1.5'", colour_of(run)) +
           (dash > 0 ? fmt::format(" stroke-dasharray='{} 2'", dash) : "");
}

/// Returns the step of an axis: 1, 2 or 5 times a power of ten, so that five steps reach `most`.
double step_for(double most) {
    if (most <= 0) return 1;
    const double decade = std::pow(10, std::floor(std::log10(most / 5)));
    for (const double factor : {1, 2, 5}) {
        if (5 * factor * decade >= most) return factor * decade;
    }
    return 10 * decade;
}

std::string draw_curves(const Results& results, const char* title, double Sample::*quantity,
                        double unit, double left) {
    double most = 0;
    double end_ms = 0;
    for (const RunResult& run : results.runs) {
        most = std::max(most, std::ranges::max(run.samples, {}, quantity).*quantity / unit);
        end_ms = std::max(end_ms, 1e3 * run.samples.back().time);
    }
    const double step = step_for(most);
    const int steps = std::max(static_cast<int>(std::ceil(most / step)), 1);
    const double bottom = curve_top + curve_height;
    const auto x = [&](double ms) { return left + curve_width * ms / end_ms; };
    const auto y = [&](double value) { return bottom - curve_height * value / (steps * step); };

    std::string svg = label(left, curve_top - 12, title, bold);
    for (int line = 0; line <= steps; ++line) {
        svg += plot::grid_line(left, y(line * step), left + curve_width, y(line * step));
        svg += label(left - 8, y(line * step) + 4, figure_text(line * step), "text-anchor='end'");
    }
    const double time_step = step_for(end_ms);
    for (int line = 0; line * time_step <= end_ms * 1.001; ++line) {
        svg += label(x(line * time_step), bottom + 18, figure_text(line * time_step) + " ms",
                     "text-anchor='middle'");
    }
    for (const RunResult& run : results.runs) {
        std::string points;
        for (const Sample& sample : run.samples) {
            points +=
                fmt::format("{:.1f},{:.1f} ", x(1e3 * sample.time), y(sample.*quantity / unit));
        }
        svg += fmt::format("<polyline points='{}' fill='none' {}/>\n", points, line_of(run));
    }
    return svg;
}

std::string draw_bars(const Results& results, const char* title, double Figures::*figure,
                      double left) {
    constexpr double longest_bar = 64;
    double most = 0;
    for (const RunResult& run : results.runs) most = std::fmax(most, run.figures.*figure);

    std::string svg = label(left, bars_top, title, bold);
    double y = bars_top;
    for (const RunResult& run : results.runs) {
        const double value = run.figures.*figure;
        const double length = value > 0 ? longest_bar * value / most : 0;
        y += bars_row;
        svg += plot::segment(left, y - 4, left + length, y - 4,
                             fmt::format("stroke='{}' stroke-width='12'", colour_of(run)));
        svg += label(left + length + 4, y, std::isnan(value) ? "unknown" : figure_text(value));
    }
    return svg;
}

}  // namespace

std::string as_plot(const Results& results) {
    std::string svg = label(margin, 24, results.title, "font-size='15' font-weight='bold'");
    svg += draw_curves(results, "Goodput (Gb/s)", &Sample::goodput, 1e9, margin);
    svg +=
        draw_curves(results, "Longest queue (kB)", &Sample::queue, 1e3, picture_width / 2 + margin);

    constexpr auto bars = std::to_array<std::pair<const char*, double Figures::*>>({
        {"Goodput (Gb/s)", &Figures::goodput_gbps},
        {"All sent (Gb/s)", &Figures::sent_gbps},
        {"Mean time (µs)", &Figures::mean_us},
        {"Unfinished", &Figures::unfinished},
        {"Pauses", &Figures::pauses},
        {"Drops", &Figures::drops},
        {"Mean queue (kB)", &Figures::mean_queue_kb},
    });
    for (int column = 0; const auto& [title, figure] : bars)
        svg += draw_bars(results, title, figure, margin + 122 * column++);

    double y = bars_top;
    for (const RunResult& run : results.runs) {
        y += bars_row;
        svg += plot::segment(16, y - 20, margin - 8, y - 20, line_of(run));
        svg += label(margin, y - 16, run.name(), fmt::format("fill='{}'", colour_of(run)));
    }
    return plot::picture(picture_width, y + 20, svg);
}

}  // namespace softhca::study
