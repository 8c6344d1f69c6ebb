// A profile as a table, as JSON, and as a plot.

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "tools/bench/stages/breakdown.hpp"
#include "tools/plot/svg.hpp"

namespace softhca::bench::stages {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::array<const char*, stage_names.size()> colours{
    "#2f81f7", "#2da44e", "#db6d28", "#bf5bd1", "#1b9aaa", "#d1495b", "#b08800"};
constexpr double bars_left = 70;
constexpr double whole_width = 600;
constexpr double bar_height = 24;

std::string cells(const Breakdown& one, std::string_view name, double cycles) {
    return fmt::format("{:>7}  {:<16}{:>11.0f}{:>10.3f}{:>7.1f}%",
                       name == stage_names[0] ? size_text(one.size) : "", name,
                       one.per_packet(cycles), one.per_byte(cycles), 100 * one.share(cycles));
}

Json cycles_json(const Breakdown& one, double cycles) {
    return {{"cycles_per_message", cycles},
            {"cycles_per_packet", one.per_packet(cycles)},
            {"cycles_per_byte", one.per_byte(cycles)},
            {"share", one.share(cycles)}};
}

std::string box(double x, double y, double width, double height, const char* colour) {
    return fmt::format("<rect x='{:.1f}' y='{:.1f}' width='{:.1f}' height='{}' fill='{}'/>\n", x, y,
                       width, height, colour);
}

std::string draw_bar(const Breakdown& one, double top) {
    const double baseline = top + 16;
    std::string svg =
        plot::label(bars_left - 8, baseline, size_text(one.size), "text-anchor='end'");
    double x = bars_left;
    for (std::size_t i = 0; i < one.stages.size(); ++i) {
        const double share = std::max(one.share(one.stages[i]), 0.0);
        const double width = whole_width * share;
        svg += box(x, top, width, bar_height, colours[i]);
        if (share >= 0.05) {
            svg += plot::label(x + width / 2, baseline, fmt::format("{:.0f}%", 100 * share),
                               "text-anchor='middle' fill='white'");
        }
        x += width;
    }
    return svg + plot::label(std::max(x, bars_left + whole_width) + 10, baseline,
                             fmt::format("{:.0f} a packet, {:.2f} a byte",
                                         one.per_packet(one.whole), one.per_byte(one.whole)));
}

}  // namespace

std::string as_table(const Profile& profile) {
    std::string text =
        profile.heading() +
        "\n\n                                    Cycles           Share of  Largest\n"
        "   Size  Stage            per packet  per byte   whole     gain\n";
    for (const Breakdown& one : profile.breakdowns) {
        for (std::size_t i = 0; i < one.stages.size(); ++i) {
            const std::optional<double> gain = one.largest_gain(one.stages[i]);
            text += fmt::format("{}{:>9}\n", cells(one, stage_names[i], one.stages[i]),
                                gain ? fmt::format("{:.2f}x", *gain) : "unknown");
        }
        text += fmt::format("{}\n{}  the sum is off by {:+.1f}%{}\n\n",
                            cells(one, "sum", one.sum()), cells(one, "whole", one.whole),
                            100 * one.deviation(), one.adds_up() ? "" : ": DOES NOT ADD UP");
    }
    return text +
           "Cycles are those of both ends of an RC send. The whole is measured apart from the "
           "stages.\nThe largest gain is the speed-up if that stage alone cost nothing.\n";
}

std::string as_json(const Profile& profile) {
    Json results = Json::array();
    for (const Breakdown& one : profile.breakdowns) {
        Json stages;
        for (std::size_t i = 0; i < one.stages.size(); ++i) {
            const std::optional<double> gain = one.largest_gain(one.stages[i]);
            Json& stage = stages[stage_names[i]] = cycles_json(one, one.stages[i]);
            stage["largest_gain"] = gain ? Json(*gain) : Json();
        }
        results.push_back({{"size", one.size},
                           {"packets", packets_in(one.size)},
                           {"stages", stages},
                           {"sum", cycles_json(one, one.sum())},
                           {"whole", cycles_json(one, one.whole)},
                           {"deviation", one.deviation()},
                           {"adds_up", one.adds_up()}});
    }
    const Json json{{"version", SOFTHCA_VERSION},
                    {"machine",
                     {{"processor", profile.machine.processor},
                      {"kernel", profile.machine.kernel},
                      {"architecture", profile.machine.architecture},
                      {"measured_gigahertz", profile.gigahertz}}},
                    {"method", {{"percentile", quiet_percentile}, {"tolerance", tolerance}}},
                    {"results", results}};
    return json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

/// A bar for each size, on the scale of its whole, so that what is missing or too much shows.
std::string as_svg(const Profile& profile) {
    std::string svg = plot::label(bars_left, 20, profile.heading());
    double x = bars_left;
    for (std::size_t i = 0; i < stage_names.size(); ++i) {
        svg += box(x, 36, 12, 12, colours[i]) + plot::label(x + 17, 46, stage_names[i]);
        x += 40 + 7 * static_cast<double>(std::string_view(stage_names[i]).size());
    }
    double top = 80;
    for (const Breakdown& one : profile.breakdowns) {
        svg += draw_bar(one, top);
        top += bar_height + 12;
    }
    constexpr double whole_at = bars_left + whole_width;
    svg +=
        plot::segment(whole_at, 70, whole_at, top, fmt::format("stroke='{}'", plot::text_colour));
    svg += plot::label(whole_at, top + 14, "the whole, measured apart, and its cycles",
                       "text-anchor='middle'");
    return plot::picture(920, top + 28, svg);
}

}  // namespace softhca::bench::stages
