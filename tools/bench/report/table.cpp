#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "tools/bench/report/report.hpp"

namespace softhca::bench {
namespace {

/// Rounds to three significant digits, but keeps all digits before the point.
std::string rounded(double value) {
    if (value == 0) return "0";
    const int decimals = 2 - static_cast<int>(std::floor(std::log10(value)));
    return fmt::format("{:.{}f}", value, std::clamp(decimals, 0, 6));
}

std::string cost_cells(std::optional<double> ping_pong, std::optional<double> stream) {
    if (!ping_pong || !stream) return fmt::format("{:>18}", "not counted");
    const auto cell = [](double cost) {
        if (cost >= 1 || cost == 0) return rounded(cost);
        return cost < 0.001 ? std::string("<0.001") : fmt::format("{:.3f}", cost);
    };
    return fmt::format("{:>10}{:>8}", cell(*ping_pong), cell(*stream));
}

std::string sweep_table(const std::vector<Row>& rows) {
    if (rows.empty()) return {};
    std::string text =
        "\n                              One way, µs           Stream         Allocations/msg  "
        "System calls/msg\n"
        "   Size  Contender           median     99%     Gb/s   M msg/s ping-pong  stream "
        "ping-pong  stream\n";
    std::uint32_t size = 0;
    for (const Row& row : rows) {
        const bool starts_group = std::exchange(size, row.size) != row.size;
        if (starts_group && &row != rows.data()) text += '\n';
        text += fmt::format("{:>7}  {:<18}{:>8} {:>7} {:>8} {:>9}{}{}\n",
                            starts_group ? size_text(size) : "", row.backend, rounded(row.latency),
                            rounded(row.latency_p99), rounded(row.bandwidth), rounded(row.rate),
                            cost_cells(row.ping_pong.allocations, row.stream.allocations),
                            cost_cells(row.ping_pong.system_calls, row.stream.system_calls));
    }
    text += "\nA carrier is the bare link, with the same frames and copies but no transport.\n";
    if (std::ranges::any_of(rows, &Setup::is_between_hosts, &Row::setup))
        text += "veth joins two hosts on this machine, with an MTU of 1500 and default options.\n";
    return text;
}

std::string case_table(const std::vector<Case>& cases) {
    if (cases.empty()) return {};
    std::string text;
    std::string_view heading;
    for (const Case& one : cases) {
        const std::string_view own_heading = one.is_between_hosts ? "On udp veth" : "On shm";
        if (std::exchange(heading, own_heading) != own_heading)
            text += fmt::format("\n{:<52}{:<31}{}\n", heading, "Beside", "Ratio");
        text += fmt::format("{:<37}{:>7} {:<7}{:<16}{:>7} {:<6}{:>6.2f}\n", one.title,
                            rounded(one.value), one.unit, one.baseline_name, rounded(one.baseline),
                            one.unit, one.ratio);
    }
    return text + "\nA ratio above 1 means that the case is ahead of what it stands beside.\n";
}

}  // namespace

std::string as_table(const Report& report) {
    std::string text =
        report.heading() + '\n' + sweep_table(report.rows) + case_table(report.cases);
    if (!report.errors.empty()) text += '\n';
    for (const auto& [backend, has_failed, reason] : report.errors) {
        text += fmt::format("{} {}: {}\n", has_failed ? "FAILED" : "Skipped", backend, reason);
    }
    return text;
}

}  // namespace softhca::bench
