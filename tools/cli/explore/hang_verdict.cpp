#include "tools/cli/explore/hang_verdict.hpp"

#include <algorithm>
#include <map>

namespace softhca::cli::explore {
namespace {

using fabric::TestFinding;
using fabric::TestLog;
using fabric::Wait;

/// A process that was still there at the time-out, and that has looked for devices.
struct Waiter {
    const TestFinding* finding;
    bool is_target;  ///< the fault was aimed at it

    bool has(Wait::Kind kind) const {
        return std::ranges::count(finding->waits, kind, &Wait::kind) != 0;
    }
};

struct Survivors {
    std::vector<Waiter> waiters;
    bool are_all = true;  ///< no process that has looked for devices has ended
};

Survivors survivors_of(std::span<const TestFinding> waiting, const RunResult& run,
                       const Point& point) {
    std::map<std::string, bool> is_target;  // by the end of the process's title
    std::map<std::string, std::uint32_t> namesakes;
    for (const TestLog::Entry& entry : run.log) {
        if (entry.kind != TestLog::Kind::process) continue;
        fabric::ProcessName name = fabric::ProcessName::of(entry);
        name.number = ++namesakes[name.text()];
        is_target[os::text("(process ", fabric::ProcessName::pid_in(entry), ')')] =
            point.process.selects(name);
    }
    Survivors survivors;
    std::size_t known = 0;
    for (const TestFinding& finding : waiting) {
        const std::string& title = finding.process;
        const auto found = is_target.find(title.substr(std::min(title.rfind('('), title.size())));
        known += found != is_target.end() ? 1 : 0;
        // A child that was forked after its parent had looked for devices has no entry.
        if (found != is_target.end() || finding.waits.front().is_on_rdma())
            survivors.waiters.push_back({&finding, found != is_target.end() && found->second});
    }
    survivors.are_all = known == is_target.size();
    return survivors;
}

/// Whether the wait is the process's own fault, even though another process has ended.
bool is_to_blame(const Waiter& waiter, Wait::Kind kind, const Point& point,
                 const Profile& profile) {
    switch (kind) {
    // Without word from rdma_cm or from a failed call, a process cannot know that its peer has
    // gone.
    case Wait::Kind::peer_gone:
        return (profile.uses_connection_manager && !point.loses_messages) ||
               (waiter.is_target && point.fails_call);
    // A server between two clients may well have an idle CQ.
    case Wait::Kind::no_work: return !waiter.has(Wait::Kind::connection);
    case Wait::Kind::async_event_unread:
    case Wait::Kind::cm_event_unread:
    case Wait::Kind::connection:
    case Wait::Kind::busy:
    case Wait::Kind::other: return false;
    default: return true;
    }
}

Symptom hang_of(const Waiter& culprit, Wait::Kind kind, const Survivors& survivors,
                const Point& point) {
    const std::string process = name_in(*culprit.finding);
    std::string text = culprit.finding->text;
    for (const Waiter& other : survivors.waiters) {
        if (other.finding != culprit.finding)
            text += "meanwhile " + other.finding->process + ": " + other.finding->text;
    }
    // If the failed call's own process goes on waiting, it has mishandled that call. Other hangs
    // are told apart by what is waited for.
    const bool has_ignored_call =
        point.fails_call && std::ranges::any_of(survivors.waiters, &Waiter::is_target);
    return {Symptom::Kind::hang, process, text,
            has_ignored_call ? point.group : os::text(process, ' ', name_of(kind)), true};
}

}  // namespace

std::string name_in(const TestFinding& finding) {
    return finding.process.substr(0, finding.process.rfind(" (process "));
}

std::optional<Symptom> blame_hang(std::span<const TestFinding> waiting, const RunResult& run,
                                  const Point& point, const Profile& profile) {
    const Survivors survivors = survivors_of(waiting, run, point);
    for (const Waiter& waiter : survivors.waiters) {
        for (const Wait& wait : waiter.finding->waits) {
            if (survivors.are_all || is_to_blame(waiter, wait.kind, point, profile))
                return hang_of(waiter, wait.kind, survivors, point);
        }
    }
    return std::nullopt;
}

}  // namespace softhca::cli::explore
