#include "tests/support/process.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <thread>

#include "os/error.hpp"

namespace softhca::tests {
namespace {

std::vector<std::string> child_environment(const Environment& extra) {
    std::vector<std::string> entries;
    for (char** inherited = environ; *inherited != nullptr; ++inherited) {
        const std::string entry = *inherited;
        if (entry.starts_with("SOFTHCA_")) continue;
        if (!extra.contains(entry.substr(0, entry.find('=')))) entries.push_back(entry);
    }
    for (const auto& [name, value] : extra) entries.push_back(os::text(name, '=', value));
    return entries;
}

std::vector<char*> c_strings(std::vector<std::string>& strings) {
    std::vector<char*> pointers(strings.size() + 1);
    for (std::size_t i = 0; i < strings.size(); ++i) pointers[i] = strings[i].data();
    return pointers;
}

}  // namespace

const Environment rping_environment{{"LD_PRELOAD", RPING_PRELOAD}};

// The output goes to a file in memory: unlike a pipe, it never fills while a test looks elsewhere.
Process::Process(Command command, const Environment& extra)
    : output_(os::check(memfd_create("output", MFD_CLOEXEC), "cannot capture output")) {
    os::check(fcntl(output_.get(), F_SETFL, O_APPEND), "cannot capture output");
    std::vector<std::string> environment = child_environment(extra);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, output_.get(), STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output_.get(), STDERR_FILENO);
    posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    sigset_t all;
    sigfillset(&all);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF);

    const int error = posix_spawnp(&pid_, command.at(0).c_str(), &actions, &attributes,
                                   c_strings(command).data(), c_strings(environment).data());
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    errno = error;
    os::check(-error, "cannot start ", command[0]);
}

Process::~Process() {
    kill(-pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
}

void Process::signal(int number) const {
    kill(pid_, number);
}

// Only the destructor reaps the child, so its PID cannot have been reused when it is signalled.
std::optional<int> Process::status() const {
    siginfo_t ending{};
    os::check(waitid(P_PID, pid_, &ending, WEXITED | WNOHANG | WNOWAIT), "cannot wait for a child");
    if (ending.si_pid == 0) return std::nullopt;
    return ending.si_code == CLD_EXITED ? ending.si_status : 128 + ending.si_status;
}

std::optional<int> Process::wait(std::chrono::milliseconds limit) {
    eventually([&] { return status().has_value(); }, limit);
    return status();
}

bool Process::wait_for_output(std::string_view text, std::chrono::milliseconds limit) {
    const auto has_printed = [&] { return output().find(text) != std::string::npos; };
    eventually([&] { return has_printed() || status().has_value(); }, limit);
    return has_printed();
}

std::string Process::output() const {
    std::string all;
    std::array<char, 16384> part;
    while (true) {
        const ssize_t size =
            pread(output_.get(), part.data(), part.size(), static_cast<off_t>(all.size()));
        if (size <= 0) return all;
        all.append(part.data(), size);
    }
}

Outcome run(Command command, const Environment& extra, std::chrono::milliseconds limit) {
    Process process(std::move(command), extra);
    const int status = process.wait(limit).value_or(-1);
    return {status, process.output()};
}

bool eventually(const std::function<bool()>& condition, std::chrono::milliseconds limit) {
    const auto deadline = std::chrono::steady_clock::now() + limit;
    while (!condition()) {
        if (std::chrono::steady_clock::now() >= deadline) return false;
        std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
    return true;
}

}  // namespace softhca::tests
