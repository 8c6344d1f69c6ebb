#include "tools/cli/test/stack_request.hpp"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>

#include "os/sleep.hpp"

namespace softhca::cli {
namespace {

using namespace std::chrono_literals;

/// softhca's own threads block all signals, and so are left out.
bool would_handle_request(const std::filesystem::path& thread) {
    const std::uint64_t bit = std::uint64_t{1} << (fabric::stack_request_signal() - 1);
    char state = 0;
    std::uint64_t blocked = 0;
    std::uint64_t caught = 0;
    std::ifstream status(thread / "status");
    std::string word;
    std::getline(status, word);  // the name, which may hold any words
    while (status >> word) {
        if (word == "State:") status >> state;
        if (word == "SigBlk:") status >> std::hex >> blocked;
        if (word == "SigCgt:") status >> std::hex >> caught;
    }
    return (state == 'R' || state == 'S') && (caught & ~blocked & bit) != 0;
}

}  // namespace

std::vector<ThreadStack> request_stacks(const std::vector<common::ProcessInfo>& processes,
                                        const fabric::TestLog& log) {
    // If /proc belongs to another PID namespace, its numbers would name other threads.
    if (std::filesystem::read_symlink("/proc/self") != std::to_string(getpid())) return {};
    std::uint64_t offset = 0;
    log.read(offset);

    // All are listed before any is signalled, since one that is interrupted may end the others.
    std::vector<std::pair<pid_t, pid_t>> threads;
    for (const common::ProcessInfo& process : processes) {
        for (const std::filesystem::path& thread : process.threads()) {
            if (would_handle_request(thread))
                threads.emplace_back(std::stoi(process.pid), std::stoi(thread.filename()));
        }
    }
    std::size_t awaited = 0;
    for (const auto& [process, thread] : threads)
        awaited += tgkill(process, thread, fabric::stack_request_signal()) == 0 ? 1 : 0;

    std::vector<ThreadStack> stacks;
    const auto has_all = [&] {
        for (const fabric::TestLog::Entry& entry : log.read(offset)) {
            if (entry.kind == fabric::TestLog::Kind::stack)
                stacks.push_back(ThreadStack::decode(entry.text));
        }
        return stacks.size() >= awaited;
    };
    os::poll_until(has_all, 1ms, 2s);
    std::ranges::sort(stacks, {}, &ThreadStack::thread);
    return stacks;
}

}  // namespace softhca::cli
