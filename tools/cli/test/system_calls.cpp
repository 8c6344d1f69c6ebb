#include "tools/cli/test/system_calls.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>

#include <array>
#include <filesystem>
#include <fstream>

namespace softhca::cli {
namespace {

/// As /proc shows it. The number is -1 if the thread is in none.
struct SystemCall {
    explicit SystemCall(const std::filesystem::path& thread) {
        std::ifstream file(thread / "syscall");
        if (!(file >> number)) number = -1;
        for (std::uint64_t& argument : arguments) file >> std::hex >> argument;
    }

    long number = -1;
    std::array<std::uint64_t, 3> arguments{};
};

std::string_view activity_in(long call) {
    switch (call) {
#ifdef SYS_pause
    case SYS_pause:
#endif
    case SYS_rt_sigsuspend:
    case SYS_rt_sigtimedwait: return "it waits for a signal";
    case SYS_nanosleep:
    case SYS_clock_nanosleep: return "it sleeps";
    case SYS_futex: return "it waits for a lock or another thread";
    case SYS_accept:
    case SYS_accept4: return "it waits for a connection to a socket";
    case SYS_read:
    case SYS_recvfrom:
    case SYS_recvmsg: return "it waits to read from a descriptor";
#ifdef SYS_poll
    case SYS_poll:
    case SYS_select:
    case SYS_epoll_wait:
#endif
    case SYS_ppoll:
    case SYS_pselect6:
    case SYS_epoll_pwait: return "it waits for a descriptor to become ready";
    default: return "it is blocked";
    }
}

}  // namespace

fabric::Wait wait_of_main_thread(const common::ProcessInfo& process) {
    using Kind = fabric::Wait::Kind;
    if (process.state == 'R') return {Kind::other, "it is running"};
    const long call = SystemCall("/proc/" + process.pid).number;
    if (call == SYS_wait4 || call == SYS_waitid) return {Kind::child, "it waits for a child"};
    return {Kind::other, std::string(activity_in(call))};
}

// glibc waits for a mutex with FUTEX_WAIT while its word is 2. For a condition, a semaphore or a
// thread's end it uses FUTEX_WAIT_BITSET.
std::set<MutexWait> mutex_waits_of(const common::ProcessInfo& process) {
    std::set<MutexWait> waits;
    for (const std::filesystem::path& thread : process.threads()) {
        const SystemCall call(thread);
        const auto& [address, operation, value] = call.arguments;
        if (call.number == SYS_futex && (operation & FUTEX_CMD_MASK) == FUTEX_WAIT && value == 2)
            waits.insert({thread.filename(), address});
    }
    return waits;
}

}  // namespace softhca::cli
