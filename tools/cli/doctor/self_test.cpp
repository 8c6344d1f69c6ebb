#include "tools/cli/doctor/self_test.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <filesystem>

#include "os/descriptor.hpp"
#include "os/error.hpp"
#include "tools/cli/run/environment.hpp"

namespace softhca::cli {
namespace {

pid_t start_self_test(const os::Descriptor& output) {
    const std::string self = std::filesystem::read_symlink("/proc/self/exe");
    const std::array<const char*, 7> words{self.c_str(), "run",       "--fabric", "new",
                                           self.c_str(), "self-test", nullptr};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output.get(), STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output.get(), STDERR_FILENO);
    pid_t child = 0;
    const int error = posix_spawn(&child, words[0], &actions, nullptr,
                                  const_cast<char* const*>(words.data()), environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error != 0) throw os::Error(error, "cannot start ", self, ": ", std::strerror(error));
    return child;
}

/// As one line. A child that falls silent is killed.
std::string output_of(pid_t child, const os::Descriptor& pipe) {
    constexpr int patience_ms = 30'000;
    std::string output;
    std::array<char, 512> chunk{};
    for (pollfd readable{pipe.get(), POLLIN, 0};;) {
        if (poll(&readable, 1, patience_ms) == 0) {
            kill(child, SIGKILL);
            output += "it hung";
            break;
        }
        const ssize_t size = read(pipe.get(), chunk.data(), chunk.size());
        if (size <= 0) break;
        output.append(chunk.data(), static_cast<std::size_t>(size));
    }
    if (output.ends_with('\n')) output.pop_back();
    for (std::size_t end = 0; (end = output.find('\n')) != std::string::npos;) {
        output.replace(end, 1, "; ");
    }
    return output;
}

}  // namespace

std::string run_self_test() {
    forget_inherited_device();
    std::signal(SIGCHLD, SIG_DFL);  // if it is ignored, there is no status to wait for
    std::array<int, 2> ends{};
    os::check(pipe2(ends.data(), O_CLOEXEC), "cannot make a pipe");
    const os::Descriptor pipe(ends[0]);
    const pid_t child = start_self_test(os::Descriptor(ends[1]));
    std::string output = output_of(child, pipe);
    int status = 0;
    os::check(waitpid(child, &status, 0), "cannot wait for the self-test");
    if (WIFSIGNALED(status)) throw os::Error(EIO, strsignal(WTERMSIG(status)), ": ", output);
    if (status != 0 && output.empty()) output = os::text("status ", WEXITSTATUS(status));
    if (status != 0) throw os::Error(EIO, output);
    return output;
}

}  // namespace softhca::cli
