#include "tools/cli/explore/explorer.hpp"

#include "tools/cli/base/exit_status.hpp"

namespace softhca::cli::explore {
namespace {

using namespace std::chrono_literals;

/// rdma_cm sends a message 16 times, 0.54 s apart, before it gives up.
constexpr auto connection_retry_time = 9s;
/// A suspected hang gets this much longer, in case the program has a time-out of its own.
constexpr auto extra_time_to_confirm = 10s;
/// A bug that needs a race may not show in every run.
constexpr int attempts_to_confirm = 3;

transport::Duration as_timeout(transport::Duration time) {
    return std::min<transport::Duration>(std::chrono::ceil<std::chrono::seconds>(time), 1h);
}

}  // namespace

void Explorer::run() {
    const std::size_t count = exploration_.entries.size();
    for (std::size_t next = 0; next < count || runner_.running() > 0;) {
        for (; next < count && runner_.running() < lesson_.jobs; ++next)
            runner_.start(trial_for(next), next);
        take(runner_.finish_one());
        confirm_suspects();
    }
    // Beside other runs, a test may have failed for another reason before its fault could hit.
    for (std::size_t index = 0; index < count && lesson_.jobs > 1; ++index) {
        if (exploration_.entries[index].outcome != Outcome::never_hit) continue;
        take(runner_.run_alone(trial_for(index), index));
        confirm_suspects();
    }
}

// Each end of a connection may run out of retries in turn.
Trial Explorer::trial_for(std::size_t index) const {
    const Point& point = exploration_.entries[index].point;
    const Profile& profile = lesson_.profile;
    transport::Duration patience = 1s + 3 * lesson_.duration + 2 * profile.longest_retry_time;
    if (point.loses_messages && profile.uses_connection_manager) patience += connection_retry_time;
    return {.fault = point.fault,
            .timeout = options_.timeout.value_or(as_timeout(std::max(patience, slowest_end_ + 1s))),
            .allows_strict = !point.leaks};
}

Verdict Explorer::verdict_on(const RunResult& run) const {
    return judge(run, exploration_.entries[run.tag].point, lesson_.profile,
                 options_.expects_success);
}

Exploration::Finding Explorer::finding_of(const RunResult& run, Symptom symptom) const {
    return {std::move(symptom), run.tag, command_line_of(command_.words_for(run.trial)),
            run.output};
}

void Explorer::take(const RunResult& run) {
    Exploration::Entry& entry = exploration_.entries[run.tag];
    const Verdict verdict = verdict_on(run);
    entry.duration = run.duration;
    entry.outcome = verdict.outcome;
    if (!verdict.symptom || merge(run.tag, *verdict.symptom)) return;
    entry.outcome = Outcome::unconfirmed;
    exploration_.suspects.push_back(finding_of(run, *verdict.symptom));
}

bool Explorer::merge(std::size_t index, const Symptom& symptom) {
    const auto& findings = exploration_.findings;
    const auto same = std::ranges::find_if(
        findings, [&](const auto& finding) { return finding.symptom.cause == symptom.cause; });
    if (same == findings.end()) return false;
    exploration_.entries[index].outcome = Outcome::finding;
    exploration_.entries[index].finding = same - findings.begin();
    return true;
}

void Explorer::confirm_suspects() {
    auto& suspects = exploration_.suspects;
    if (suspects.empty()) return;
    while (runner_.running() > 0) take(runner_.finish_one());
    for (; !suspects.empty(); suspects.erase(suspects.begin())) {
        if (!merge(suspects.front().entry, suspects.front().symptom)) confirm(suspects.front());
    }
}

void Explorer::confirm(Exploration::Finding suspect) {
    Trial trial = trial_for(suspect.entry);
    const transport::Duration first_timeout = trial.timeout;
    if (suspect.symptom.has_timed_out && !options_.timeout)
        trial.timeout = as_timeout(first_timeout + std::max<transport::Duration>(
                                                       first_timeout / 2, extra_time_to_confirm));

    for (int attempt = 0; attempt < attempts_to_confirm; ++attempt) {
        const RunResult run = runner_.run_alone(trial, suspect.entry);
        const Verdict verdict = verdict_on(run);
        if (verdict.symptom && verdict.symptom->kind == suspect.symptom.kind) {
            if (!merge(run.tag, *verdict.symptom)) {
                exploration_.findings.push_back(finding_of(run, *verdict.symptom));
                merge(run.tag, *verdict.symptom);
            }
            return;
        }
        if (suspect.symptom.has_timed_out && run.duration > first_timeout) {
            // It was slow, and no hang. Its real end may be a new suspect.
            if (run.exit_status.status != status_timeout)
                slowest_end_ = std::max(slowest_end_, run.duration);
            return take(run);
        }
    }
}

}  // namespace softhca::cli::explore
