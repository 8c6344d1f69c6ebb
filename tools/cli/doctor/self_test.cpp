
#include <boost/algorithm/string/replace.hpp>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <filesystem>

#include "os/descriptor.hpp"
#include "os/error.hpp"
#include "tools/cli/doctor/checks.hpp"
#include "tools/cli/run/environment.hpp"
#include "tools/cli/run/launch.hpp"
#include "tools/common/process.hpp"

namespace softhca::cli {
namespace {

pid_t start_self_test(const os::Descriptor& output) {
    const std::string self = std::filesystem::read_symlink("/proc/self/exe");
    const pid_t child = common::fork_bound_child(SIGKILL, self);
    if (child != 0) return child;
    dup2(output.get(), STDOUT_FILENO);
    dup2(output.get(), STDERR_FILENO);
    _exit(exec_program({self, "run", "--fabric", "new", self, "self-test"}));
}

/// Reads the child's output, and joins it into one line. A child that stays silent for too long is
/// killed.
std::string output_of(pid_t child, const os::Descriptor& pipe) {
    constexpr int timeout_ms = 30'000;
    std::string output;
    std::array<char, 512> chunk{};
    for (pollfd readable{pipe.get(), POLLIN, 0};;) {
        if (poll(&readable, 1, timeout_ms) == 0) {
            kill(child, SIGKILL);
            output += "it hung";
            break;
        }
        const ssize_t size = read(pipe.get(), chunk.data(), chunk.size());
        if (size <= 0) break;
        output.append(chunk.data(), static_cast<std::size_t>(size));
    }
    if (output.ends_with('\n')) output.pop_back();
    return boost::replace_all_copy(output, "\n", "; ");
}

}  // namespace

std::string checks::self_test() {
    forget_inherited_device();
    std::signal(SIGCHLD, SIG_DFL);  // if it is ignored, there is no status to wait for
    auto [reader, writer] = os::make_pipe(0, "cannot make a pipe");
    const pid_t child = start_self_test(os::Descriptor(std::move(writer)));
    std::string output = output_of(child, reader);
    int status = 0;
    os::check(waitpid(child, &status, 0), "cannot wait for the self-test");
    if (WIFSIGNALED(status)) throw os::Error(EIO, strsignal(WTERMSIG(status)), ": ", output);
    if (status != 0 && output.empty()) output = os::text("status ", WEXITSTATUS(status));
    if (status != 0) throw os::Error(EIO, output);
    return output;
}

}  // namespace softhca::cli
