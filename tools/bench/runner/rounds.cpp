#include "tools/bench/runner/rounds.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "tools/bench/runner/worker_group.hpp"

namespace softhca::bench {
namespace {

/// A progress line on standard error, which is erased on destruction. Only a terminal shows it.
class ProgressLine {
public:
    const bool is_shown = isatty(STDERR_FILENO) != 0;

    ~ProgressLine() { show(""); }
    void show(const std::string& text) const {
        if (is_shown) std::fprintf(stderr, "\r\033[K%s", text.c_str());
    }
};

/// Makes the hosts, if any backend needs them. Where that is impossible, those backends are
/// skipped.
std::optional<Hosts> make_hosts(Plan& plan) {
    const auto needs_hosts = [](const BackendPlan& one) { return one.setup.is_between_hosts; };
    try {
        if (std::ranges::any_of(plan.backends, needs_hosts)) return Hosts();
    } catch (const std::runtime_error& error) {
        for (BackendPlan& backend : plan.backends) {
            if (needs_hosts(backend)) backend.error = {backend.name, false, error.what()};
        }
    }
    return std::nullopt;
}

void run_backend(BackendPlan& backend, bool counts_costs, const std::optional<Hosts>& hosts,
                 const DeferredSignals& signals) {
    WorkerConfig config{.setup = backend.setup, .counts_costs = counts_costs};
    std::vector<Series*> due;
    for (Series& series : backend.series) {
        if (!counts_costs || series.wants_costs) due.push_back(&series);
        config.largest_message = std::max(config.largest_message, series.job.size);
    }
    if (due.empty() || backend.error) return;

    bool has_ever_started = !due[0]->rounds.empty();
    try {
        WorkerGroup workers(config, hosts, signals);
        has_ever_started = true;
        for (Series* series : due) {
            const Sample sample = workers.measure(series->job);
            (counts_costs ? series->costs : series->rounds.emplace_back()) = sample;
        }
    } catch (const WorkerLost& loss) {
        backend.error = {backend.name, has_ever_started, loss.what()};
    }
}

}  // namespace

void run_rounds(Plan& plan, std::uint32_t rounds) {
    const DeferredSignals signals;
    const std::optional<Hosts> hosts = make_hosts(plan);
    const ProgressLine progress;
    const std::size_t steps = (rounds + 1) * plan.backends.size();
    std::size_t done = 0;
    for (std::uint32_t round = 1; round <= rounds + 1; ++round) {
        const bool counts_costs = round > rounds;
        const std::string stage = counts_costs ? "counting allocations and system calls"
                                               : os::text("round ", round, " of ", rounds);
        if (!progress.is_shown) std::fprintf(stderr, "softhca bench: %s\n", stage.c_str());
        for (BackendPlan& backend : plan.backends) {
            progress.show(fmt::format("{:3}%  {}: {}", 100 * done++ / steps, stage, backend.name));
            run_backend(backend, counts_costs, hosts, signals);
        }
    }
}

}  // namespace softhca::bench
