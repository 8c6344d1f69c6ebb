#include "tools/cli/test/descendants.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>
#include <sstream>
#include <thread>
#include <vector>

#include "fabric/ipc/protocol.hpp"
#include "os/descriptor.hpp"
#include "os/log.hpp"
#include "tools/cli/base/escape.hpp"

namespace softhca::cli {
namespace {

using namespace std::chrono_literals;

/// A server that is just closing its QPs may still have a finding, and a `tee` may have output.
constexpr auto time_before_term = 500ms;
constexpr auto time_before_kill = 3s;
constexpr auto time_to_die = 3s;

/// Its numbers are those of /proc, which may belong to an outer PID namespace.
struct Descendant {
    std::string pid;
    std::string name;
    std::string parent;
    std::string start_time;

    /// Nothing if there is no such process.
    static std::optional<Descendant> read(const std::string& pid) {
        std::ostringstream file;
        file << std::ifstream("/proc/" + pid + "/stat").rdbuf();
        const std::string stat = file.str();
        const std::size_t name_start = stat.find('(') + 1;
        const std::size_t name_end = stat.rfind(')');
        if (name_end == std::string::npos) return std::nullopt;
        std::istringstream words(stat.substr(name_end + 1));
        std::vector<std::string> fields(20);  // from the third of proc(5) on
        for (std::string& field : fields) words >> field;
        return Descendant{pid, stat.substr(name_start, name_end - name_start), fields[1],
                          fields[19]};
    }

    bool is_daemon() const {
        return name == device::protocol::daemon_program || name == device::protocol::keeper_name ||
               name == sweeper_name;
    }

    /// Its open folder is a pidfd, so no signal reaches a process that has taken over the number.
    void send(int number) const {
        const os::Descriptor folder(open(("/proc/" + pid).c_str(), O_DIRECTORY | O_CLOEXEC));
        if (const auto now = read(pid); now && now->start_time == start_time)
            syscall(SYS_pidfd_send_signal, folder.get(), number, nullptr, 0);
    }

    std::string title() const { return fmt::format("{} (process {})", printable(name), pid); }
};

/// Reaps those that have ended, and lists the rest.
std::vector<Descendant> list_descendants() {
    pid_t reaped = 0;
    while ((reaped = waitpid(-1, nullptr, WNOHANG | __WALL)) > 0) continue;
    if (reaped < 0) return {};

    std::multimap<std::string, Descendant> by_parent;
    for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
        const std::string pid = entry.path().filename();
        if (pid.find_first_not_of("0123456789") != std::string::npos) continue;
        const std::optional<Descendant> process = Descendant::read(pid);
        if (process && !process->is_daemon()) by_parent.emplace(process->parent, *process);
    }
    std::vector<Descendant> found;
    std::string parent = std::filesystem::read_symlink("/proc/self");
    for (std::size_t next = 0;; parent = found[next++].pid) {
        while (auto child = by_parent.extract(parent)) found.push_back(std::move(child.mapped()));
        if (next == found.size()) return found;
    }
}

/// Returns those that are left when the time is up. A `signal` goes to each at every look, since
/// they may be forking.
std::vector<Descendant> await_descendants(std::chrono::milliseconds limit, int signal = 0) {
    const auto deadline = std::chrono::steady_clock::now() + limit;
    for (;; std::this_thread::sleep_for(10ms)) {
        std::vector<Descendant> left = list_descendants();
        if (left.empty() || std::chrono::steady_clock::now() >= deadline) return left;
        if (signal == 0) continue;
        for (const Descendant& process : left) process.send(signal);
    }
}

}  // namespace

void end_descendants() {
    for (const Descendant& process : await_descendants(time_before_term)) {
        os::note("softhca: the test has left " + process.title() + " running; sending TERM");
        process.send(SIGTERM);
        process.send(SIGCONT);  // a stopped process would not handle it
    }
    for (const Descendant& process : await_descendants(time_before_kill)) {
        os::warn(fmt::format("softhca: {} still runs {} s after the test's TERM; sending KILL",
                             process.title(), time_before_kill.count()));
    }
    for (const Descendant& process : await_descendants(time_to_die, SIGKILL)) {
        os::warn("softhca: cannot end " + process.title() +
                 ", which the test has left: it is another user's, or waits in the kernel");
    }
}

}  // namespace softhca::cli
