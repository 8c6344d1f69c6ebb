#include "tools/cli/test/descendants.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <map>
#include <thread>
#include <vector>

#include "fabric/ipc/protocol.hpp"
#include "os/descriptor.hpp"
#include "os/log.hpp"
#include "tools/cli/base/escape.hpp"
#include "tools/common/process.hpp"

namespace softhca::cli {
namespace {

using namespace std::chrono_literals;

/// Leftovers get some time to end by themselves. A server that is closing its QPs may still report
/// a finding, and a `tee` may still have output.
constexpr auto time_before_term = 500ms;
constexpr auto time_before_kill = 3s;
constexpr auto time_to_die = 3s;

using common::ProcessInfo;

bool is_daemon(const std::string& name) {
    return name == fabric::protocol::daemon_program || name == fabric::protocol::keeper_name ||
           name == sweeper_name;
}

/// An open /proc/PID folder is a pidfd, so the signal cannot reach a process that has reused the
/// PID.
void send_signal(const ProcessInfo& process, int number) {
    const os::Descriptor folder(open(("/proc/" + process.pid).c_str(), O_DIRECTORY | O_CLOEXEC));
    if (const auto now = ProcessInfo::read(process.pid);
        now && now->start_time == process.start_time)
        syscall(SYS_pidfd_send_signal, folder.get(), number, nullptr, 0);
}

std::vector<ProcessInfo> descendants_of(std::string parent) {
    std::multimap<std::string, ProcessInfo> by_parent;
    for (const ProcessInfo& process : ProcessInfo::read_all()) {
        if (!is_daemon(process.name)) by_parent.emplace(process.parent, process);
    }
    std::vector<ProcessInfo> found;
    for (std::size_t next = 0;; parent = found[next++].pid) {
        while (auto child = by_parent.extract(parent)) found.push_back(std::move(child.mapped()));
        if (next == found.size()) return found;
    }
}

/// Reaps the children that have ended, and lists the descendants that remain.
std::vector<ProcessInfo> list_descendants() {
    pid_t reaped = 0;
    while ((reaped = waitpid(-1, nullptr, WNOHANG | __WALL)) > 0) continue;
    if (reaped < 0) return {};
    return descendants_of(std::filesystem::read_symlink("/proc/self"));
}

/// Waits for the descendants to end, and returns those that are left after `limit`. A `signal` is
/// sent again at each check, since they may be forking.
std::vector<ProcessInfo> await_descendants(std::chrono::milliseconds limit, int signal = 0) {
    const auto deadline = std::chrono::steady_clock::now() + limit;
    for (;; std::this_thread::sleep_for(10ms)) {
        std::vector<ProcessInfo> left = list_descendants();
        if (left.empty() || std::chrono::steady_clock::now() >= deadline) return left;
        if (signal == 0) continue;
        for (const ProcessInfo& process : left) send_signal(process, signal);
    }
}

}  // namespace

std::string title_of(const ProcessInfo& process) {
    return fmt::format("{} (process {})", printable(process.name), process.pid);
}

// The reaper's PID is of no use here, since /proc may belong to an outer PID namespace.
std::vector<ProcessInfo> processes_of_test() {
    const std::vector<ProcessInfo> all =
        descendants_of(std::filesystem::read_symlink("/proc/self"));
    const auto reaper = std::ranges::find(all, reaper_name, &ProcessInfo::name);
    return reaper != all.end() ? descendants_of(reaper->pid) : std::vector<ProcessInfo>();
}

void end_descendants(Grace grace) {
    const auto limit = grace == Grace::brief ? time_before_term : 0ms;
    for (const ProcessInfo& process : await_descendants(limit)) {
        os::note("softhca: the test has left " + title_of(process) + " running; sending TERM");
        send_signal(process, SIGTERM);
        send_signal(process, SIGCONT);  // a stopped process would not handle it
    }
    for (const ProcessInfo& process : await_descendants(time_before_kill)) {
        os::warn(fmt::format("softhca: {} still runs {} s after the test's TERM; sending KILL",
                             title_of(process), time_before_kill.count()));
    }
    for (const ProcessInfo& process : await_descendants(time_to_die, SIGKILL)) {
        os::warn("softhca: cannot end " + title_of(process) +
                 ", which the test has left: it is another user's, or waits in the kernel");
    }
}

}  // namespace softhca::cli
