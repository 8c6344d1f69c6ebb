#include <fmt/format.h>
#include <unistd.h>

#include <thread>

#include "fabric/config/quantity.hpp"
#include "os/error.hpp"
#include "tools/cli/base/escape.hpp"
#include "tools/cli/base/subcommands.hpp"
#include "tools/cli/top/screen.hpp"

namespace softhca::cli {
namespace {

using namespace std::chrono_literals;

transport::Duration read_interval(const std::string& text) try {
    const transport::Duration interval = fabric::read_time(text);
    if (interval < 10ms) throw os::Error(EINVAL, "the least is 10ms");
    return interval;
} catch (const os::Error& error) {
    throw os::Error(EINVAL, "--interval ", printable(text), ": ", error.what());
}

std::string headline(const Snapshot& snapshot, const fabric::Settings& settings) {
    std::size_t qps = 0;
    std::set<fabric::MemberId> members;
    for (const Node& node : snapshot.nodes) {
        for (const auto& process : node.processes) {
            members.insert(process.member);
            qps += process.qps.size();
        }
    }
    std::string fabric = "softhca top: " + printable(settings.folder.native());
    if (snapshot.nodes.empty()) return fabric;
    return fmt::format("{}, {}, {}, {}, {}", fabric, snapshot.link_layer(),
                       counted(snapshot.nodes.size(), "adapter"),
                       counted(members.size(), "process"), counted(qps, "QP"));
}

void print_one_frame(const fabric::Settings& settings, transport::Duration interval) {
    const Snapshot before = Snapshot::take(settings);
    std::this_thread::sleep_for(interval);
    const Snapshot now = Snapshot::take(settings);
    for (const auto& line : lay_out(headline(now, settings), activity_between(before, now), {})) {
        fmt::print("{}\n", line);
    }
}

void show_frames(const fabric::Settings& settings, transport::Duration interval) {
    Snapshot latest = Snapshot::take(settings);
    std::optional<std::vector<Activity>> activity;  // rates need a second snapshot
    Terminal terminal;
    auto next = latest.time + std::min<transport::Duration>(interval, 200ms);
    while (true) {
        const Terminal::Event event = terminal.wait_until(next);
        if (event == Terminal::Event::quit) return;
        if (event == Terminal::Event::time_out) {
            const Snapshot before = std::exchange(latest, Snapshot::take(settings));
            activity = activity_between(before, latest);
            next = latest.time + interval;
        }
        if (!activity) continue;
        Terminal::draw(lay_out(headline(latest, settings), *activity, Terminal::size()));
    }
}

}  // namespace

int show_top(const Invocation& invocation, const fabric::Settings& settings) {
    const transport::Duration interval = read_interval(invocation.interval);
    (isatty(STDOUT_FILENO) != 0 ? show_frames : print_one_frame)(settings, interval);
    return 0;
}

}  // namespace softhca::cli
