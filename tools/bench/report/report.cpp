#include "tools/bench/report/report.hpp"

#include <sched.h>
#include <sys/utsname.h>

#include <fstream>

#include "os/text.hpp"
#include "tools/common/statistics.hpp"

namespace softhca::bench {
namespace {

using namespace common;

bool is_time(Metric metric) {
    return metric != Metric::bandwidth && metric != Metric::rate;
}

const char* unit_of(Metric metric) {
    if (is_time(metric)) return "µs";
    return metric == Metric::bandwidth ? "Gb/s" : "M/s";
}

double figure_of(const Sample& sample, std::uint32_t size, Metric metric) {
    const std::chrono::duration<double, std::micro> length = sample.end - sample.start;
    const double rate = static_cast<double>(sample.messages) / length.count();
    switch (metric) {
    case Metric::one_way: return sample.median_round_trip / 2;
    case Metric::one_way_p99: return sample.p99_round_trip / 2;
    case Metric::round_trip: return sample.median_round_trip;
    case Metric::bandwidth: return rate * size * 8 / 1000;
    case Metric::rate: break;
    }
    return rate;
}

/// Returns the figure of each round.
std::vector<double> figures_of(const Series& series, Metric metric) {
    std::vector<double> figures(series.rounds.size());
    std::ranges::transform(series.rounds, figures.begin(), [&](const Sample& sample) {
        return figure_of(sample, series.job.size, metric);
    });
    return figures;
}

Costs costs_of(const Series& series) {
    const std::uint64_t directions = series.job.pattern == Pattern::ping_pong ? 2 : 1;
    const auto each = [&](std::optional<std::uint64_t> count) -> std::optional<double> {
        if (!count) return std::nullopt;
        return static_cast<double>(*count) /
               static_cast<double>(directions * series.costs.messages);
    };
    return {each(series.costs.allocations), each(series.costs.system_calls)};
}

Row row_of(const BackendPlan& backend, const Series& ping_pong, const Series& stream) {
    return {.backend = backend.name,
            .setup = backend.setup,
            .size = stream.job.size,
            .latency = median(figures_of(ping_pong, Metric::one_way)),
            .latency_p99 = median(figures_of(ping_pong, Metric::one_way_p99)),
            .bandwidth = median(figures_of(stream, Metric::bandwidth)),
            .rate = median(figures_of(stream, Metric::rate)),
            .ping_pong = costs_of(ping_pong),
            .stream = costs_of(stream)};
}

Case case_of(const Plan& plan, const Comparison& comparison) {
    const std::vector ours = figures_of(plan.series(comparison.subject), comparison.metric);
    const std::vector theirs = figures_of(plan.series(comparison.baseline), comparison.metric);
    std::vector<double> ratios(ours.size());
    std::ranges::transform(ours, theirs, ratios.begin(), [&](double our, double their) {
        return is_time(comparison.metric) ? their / our : our / their;
    });
    return {.title = comparison.title,
            .is_between_hosts = plan.backend(comparison.subject).setup.is_between_hosts,
            .unit = unit_of(comparison.metric),
            .value = median(ours),
            .baseline_name = comparison.baseline_name,
            .baseline = median(theirs),
            .ratio = median(ratios)};
}

/// Returns "" if /proc/cpuinfo names no model, as on Arm.
std::string processor_name() {
    std::ifstream facts("/proc/cpuinfo");
    for (std::string line; std::getline(facts, line);) {
        const std::size_t colon = line.find(": ");
        if (line.starts_with("model name") && colon != line.npos) return line.substr(colon + 2);
    }
    return {};
}

}  // namespace

Machine Machine::this_one() {
    utsname system{};
    uname(&system);
    cpu_set_t allowed{};
    sched_getaffinity(0, sizeof allowed, &allowed);
    const std::string name = processor_name();
    return {name.empty() ? system.machine : name, CPU_COUNT(&allowed),
            os::text(system.sysname, ' ', system.release), system.machine};
}

std::string Report::heading() const {
    return os::text("softhca " SOFTHCA_VERSION " on ", machine.cores,
                    machine.cores == 1 ? " core of " : " cores of ", machine.processor, ", ",
                    machine.kernel, "; ", options.rounds == 1 ? "" : "medians of ", options.rounds,
                    options.rounds == 1 ? " round of " : " rounds of ",
                    std::chrono::duration<double, std::milli>(options.time).count(), " ms");
}

Report summarise(const Plan& plan, const Options& options, const Machine& machine) {
    Report report{machine, options};
    for (const auto& [ping_pong, stream] : plan.sweep) {
        const BackendPlan& backend = plan.backend(stream);
        if (backend.error) continue;
        report.rows.push_back(row_of(backend, plan.series(ping_pong), plan.series(stream)));
    }
    for (const Comparison& comparison : plan.comparisons) {
        if (plan.backend(comparison.subject).error) continue;
        if (plan.backend(comparison.baseline).error) continue;
        report.cases.push_back(case_of(plan, comparison));
    }
    for (const BackendPlan& backend : plan.backends) {
        if (backend.error) report.errors.push_back(*backend.error);
    }
    return report;
}

}  // namespace softhca::bench
