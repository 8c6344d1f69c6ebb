#include "tools/cli/test/hang.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "tools/cli/base/escape.hpp"
#include "tools/cli/base/wait_inquiry.hpp"
#include "tools/cli/test/descendants.hpp"
#include "tools/cli/test/stack_request.hpp"
#include "tools/cli/test/system_calls.hpp"

namespace softhca::cli {
namespace {

using namespace std::chrono_literals;
using common::ProcessInfo;
using fabric::Wait;

/// A program that polls less often than this is not seen to poll.
constexpr auto observation_period = 300ms;
constexpr auto patience_with_answers = 3s;

struct HungProcess {
    ProcessInfo process;
    bool uses_rdma = false;
    std::vector<Wait> waits;
};

std::vector<HungProcess> ask_processes(const fabric::Settings& settings) {
    std::map<std::string, std::set<MutexWait>> earlier;
    for (const ProcessInfo& process : processes_of_test())
        earlier[process.pid] = mutex_waits_of(process);
    std::map<std::string, std::vector<Wait>> answers;
    for (auto& [member, answer] :
         inquire_about_waits(settings, fabric::StatsSnapshot::take(settings), observation_period,
                             patience_with_answers))
        answers[answer.pid] = std::move(answer.waits);

    std::vector<HungProcess> all;
    for (const ProcessInfo& process : processes_of_test()) {
        const bool uses_rdma = answers.contains(process.pid);
        if (process.state == 'Z' && !uses_rdma) continue;
        std::vector<Wait> waits = std::move(answers[process.pid]);
        // Only a wait that has lasted through the inquiry counts.
        for (const MutexWait& wait : mutex_waits_of(process)) {
            if (!uses_rdma || !earlier[process.pid].contains(wait)) continue;
            waits.insert(waits.begin(), {Wait::Kind::mutex,
                                         os::text("thread ", wait.thread, " waits for a mutex")});
        }
        if (waits.empty())
            waits.push_back(wait_of_stopped(process.pid).value_or(wait_of_main_thread(process)));
        all.push_back({process, uses_rdma, std::move(waits)});
    }
    std::ranges::stable_sort(all, {}, [](const HungProcess& one) {
        return std::pair(one.waits[0].kind, !one.uses_rdma);
    });
    return all;
}

/// Threads with the same stack are shown together.
std::string describe_threads(const std::string& pid, const std::vector<ThreadStack>& stacks) {
    std::vector<std::pair<std::string, std::vector<int>>> places;
    for (const ThreadStack& stack : stacks) {
        if (std::to_string(stack.process) != pid) continue;
        const std::string lines = stack.outside_provider().describe();
        const auto place = std::ranges::find(places, lines, &decltype(places)::value_type::first);
        (place != places.end() ? *place : places.emplace_back(lines, 0))
            .second.push_back(stack.thread);
    }
    std::string text;
    for (const auto& [lines, threads] : places) {
        text += fmt::format("  thread{} {} at:\n{}", threads.size() > 1 ? "s" : "",
                            fmt::join(threads, ", "), lines);
    }
    return text;
}

}  // namespace

std::vector<fabric::TestFinding> explain_hang(const fabric::Settings& settings,
                                              const fabric::TestLog& log) {
    const std::vector<HungProcess> all = ask_processes(settings);
    std::vector<ProcessInfo> users;
    for (const HungProcess& one : all) {
        if (one.uses_rdma) users.push_back(one.process);
    }
    const std::vector<ThreadStack> stacks = request_stacks(users, log);

    std::vector<fabric::TestFinding> hangs;
    for (const HungProcess& one : all) {
        std::string text;
        for (const Wait& wait : one.waits)
            text += (text.empty() ? "" : "  ") + printable(wait.text) + '\n';
        hangs.push_back({fabric::TestFinding::Cause::hang, title_of(one.process),
                         text + describe_threads(one.process.pid, stacks), one.waits});
    }
    return hangs;
}

}  // namespace softhca::cli
