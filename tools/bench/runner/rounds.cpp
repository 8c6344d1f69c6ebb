#include "tools/bench/runner/rounds.hpp"

#include <algorithm>

#include "tools/bench/runner/progress.hpp"
#include "tools/bench/runner/worker_group.hpp"

namespace softhca::bench {
namespace {

void take_turn(Entrant& entrant, bool counts_costs, const DeferredSignals& signals) {
    Role role{.setup = entrant.setup, .counts_costs = counts_costs};
    std::vector<Series*> due;
    for (Series& series : entrant.series) {
        if (!counts_costs || series.wants_costs) due.push_back(&series);
        role.largest_message = std::max(role.largest_message, series.job.size);
    }
    if (due.empty() || entrant.absence) return;

    bool has_ever_started = !due[0]->rounds.empty();
    try {
        Turn turn(role, signals);
        has_ever_started = true;
        for (Series* series : due) {
            const Sample sample = turn.measure(series->job);
            (counts_costs ? series->costs : series->rounds.emplace_back()) = sample;
        }
    } catch (const WorkerLost& loss) {
        entrant.absence = {entrant.name, has_ever_started, loss.what()};
    }
}

}  // namespace

void play_rounds(Plan& plan, std::uint32_t rounds) {
    const DeferredSignals signals;
    Progress progress((rounds + 1) * plan.entrants.size());
    for (std::uint32_t round = 1; round <= rounds + 1; ++round) {
        const bool counts_costs = round > rounds;
        progress.begin_stage(counts_costs ? "counting allocations and system calls"
                                          : os::text("round ", round, " of ", rounds));
        for (Entrant& entrant : plan.entrants) {
            progress.begin_turn(entrant.name);
            take_turn(entrant, counts_costs, signals);
        }
    }
}

}  // namespace softhca::bench
