#include "tools/cli/explore/runner.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>

#include "tools/cli/base/exit_status.hpp"
#include "tools/cli/explore/network_namespace.hpp"
#include "tools/common/process.hpp"
#include "tools/common/signals.hpp"

namespace softhca::cli::explore {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kept_output = 16 * 1024;

transport::Time now() {
    return transport::Time::clock::now();
}

/// Reads what has arrived, up to a pipe's capacity, and keeps the last whole lines. Closes the pipe
/// at its end.
void collect_output(os::Descriptor& pipe, std::string& output) {
    std::array<char, 64 * 1024> bytes{};
    const ssize_t size = read(pipe.get(), bytes.data(), bytes.size());
    if (size == 0) pipe = {};
    if (size <= 0) return;
    output.append(bytes.data(), static_cast<std::size_t>(size));
    if (output.size() <= kept_output) return;
    output.erase(0, output.size() - kept_output);
    if (const std::size_t end = output.find('\n'); end < output.size() - 1)
        output.erase(0, end + 1);
}

/// A signal that was inherited as ignored, as under nohup, stays so.
sigset_t signals_to_catch() {
    sigset_t signals = common::signal_set({SIGCHLD});
    for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT}) {
        struct sigaction action {};
        sigaction(number, nullptr, &action);
        if (action.sa_handler != SIG_IGN) sigaddset(&signals, number);
    }
    return signals;
}

std::filesystem::path make_log_folder() {
    std::string name = "/tmp/softhca-explore-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) os::check(-1, "cannot make a folder in /tmp");
    return name;
}

}  // namespace

std::vector<fabric::TestFinding> RunResult::findings() const {
    std::vector<fabric::TestFinding> all;
    for (const fabric::TestLog::Entry& entry : log) {
        if (entry.kind == fabric::TestLog::Kind::inner_finding)
            all.push_back(fabric::TestFinding::decode(entry.text));
    }
    return all;
}

bool RunResult::has(fabric::TestFinding::Cause cause) const {
    return std::ranges::count(findings(), cause, &fabric::TestFinding::cause) != 0;
}

Runner::Runner(const TestCommand& command, transport::Time deadline)
    : command_(command), deadline_(deadline) {
    std::signal(SIGCHLD, SIG_DFL);  // if it is ignored, Linux discards the exit statuses
    const sigset_t signals = signals_to_catch();
    signals_ = common::signal_descriptor(signals);
    sigprocmask(SIG_BLOCK, &signals, &inherited_mask_);
    folder_ = make_log_folder();
}

// `softhca test` passes TERM on to its program, and cleans up once that has ended. If it is killed
// instead, its own helpers end the program and remove the fabric.
Runner::~Runner() {
    for (const int signal : {SIGTERM, SIGKILL}) {
        for (const Run& run : runs_) {
            if (run.pid != 0) kill(run.pid, signal);
        }
        if (await_ends(signal == SIGTERM ? 2s : 8s)) break;
    }
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
}

void Runner::start(const Trial& trial, std::size_t tag) {
    Run run{.result = {tag, trial}, .start = now()};
    run.log_path = folder_ / std::to_string(++started_);
    run.log = fabric::TestLog::create(run.log_path);
    os::Pipe output = os::make_pipe();
    fcntl(output.reader.get(), F_SETFL, O_NONBLOCK);
    run.pid = common::fork_bound_child(SIGKILL, "softhca test");
    if (run.pid == 0) exec_test(run, output.writer);
    run.output = std::move(output.reader);
    runs_.push_back(std::move(run));
}

void Runner::exec_test(const Run& run, const os::Descriptor& output) const {
    // In a session of its own, the test gets no signal from the terminal and cannot read from it.
    setsid();
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(output.get(), STDOUT_FILENO);
    dup2(output.get(), STDERR_FILENO);
    sigprocmask(SIG_SETMASK, &inherited_mask_, nullptr);
    constexpr rlimit no_core_files{0, 0};
    setrlimit(RLIMIT_CORE, &no_core_files);
    setenv("SOFTHCA_TEST_LOG", run.log_path.c_str(), 1);

    std::vector<std::string> words = command_.words_for(run.result.trial);
    std::error_code ignored;
    const auto self = std::filesystem::read_symlink("/proc/self/exe", ignored);
    if (!has_own_networks_ || enter_own_network())
        execv(self.c_str(), common::argv_of(words).data());
    std::perror("softhca: cannot start the test");
    _exit(status_refused);
}

RunResult Runner::finish_one() {
    auto ended = reap_one();
    for (; ended == runs_.end(); ended = reap_one()) {
        if (now() >= next_progress_) {
            on_progress_();
            next_progress_ = now() + 250ms;
        }
        const int signal = await_activity(std::min(deadline_, next_progress_));
        if (signal != 0 && signal != SIGCHLD) throw Stopped(signal);
        if (now() >= deadline_) throw Stopped(0);
    }
    RunResult result = std::move(ended->result);
    result.duration = now() - ended->start;
    if (ended->output) collect_output(ended->output, result.output);
    std::uint64_t start = 0;
    result.log = ended->log->read(start);
    unlink(ended->log_path.c_str());
    runs_.erase(ended);
    return result;
}

RunResult Runner::run_alone(const Trial& trial, std::size_t tag) {
    start(trial, tag);
    return finish_one();
}

int Runner::await_activity(transport::Time until) {
    std::vector<pollfd> watched{{signals_.get(), POLLIN, 0}};
    for (const Run& run : runs_) watched.push_back({run.output.get(), POLLIN, 0});
    const auto limit = std::chrono::ceil<std::chrono::milliseconds>(until - now());
    poll(watched.data(), watched.size(), static_cast<int>(std::max(limit, 0ms).count()));
    for (std::size_t index = 1; Run & run : runs_) {
        if (watched[index++].revents != 0) collect_output(run.output, run.result.output);
    }
    signalfd_siginfo signal{};
    if (watched[0].revents == 0 || read(signals_.get(), &signal, sizeof signal) < 0) return 0;
    return static_cast<int>(signal.ssi_signo);
}

std::list<Runner::Run>::iterator Runner::reap_one() {
    return std::ranges::find_if(runs_, [](Run& run) {
        int status = 0;
        if (run.pid == 0 || waitpid(run.pid, &status, WNOHANG) != run.pid) return false;
        run.pid = 0;
        run.result.exit_status = WIFSIGNALED(status) ? ExitStatus{.signal = WTERMSIG(status)}
                                                     : ExitStatus{.status = WEXITSTATUS(status)};
        return true;
    });
}

// The process that ends a test's leftovers holds the pipe open until it has done so.
bool Runner::await_ends(transport::Duration limit) {
    for (const transport::Time until = now() + limit; now() < until; await_activity(until)) {
        while (reap_one() != runs_.end()) continue;
        std::erase_if(runs_, [](const Run& run) { return run.pid == 0 && !run.output; });
        if (runs_.empty()) return true;
    }
    return false;
}

}  // namespace softhca::cli::explore
