#include "dpdk/eal/eal.hpp"

#include <rte_eal.h>
#include <rte_lcore.h>
#include <rte_timer.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <future>
#include <iterator>
#include <optional>
#include <sstream>
#include <vector>

#include "dpdk/eal/log.hpp"
#include "os/error.hpp"
#include "os/mutex.hpp"
#include "os/no_cancellation.hpp"

namespace softhca::dpdk {
namespace {

using Arguments = std::vector<std::string>;

std::atomic<pid_t> eal_process = 0;
constinit os::Mutex control_path_mutex;

class BlockedSignals {
public:
    BlockedSignals() {
        sigset_t all;
        sigfillset(&all);
        // SIGBUS tells EAL that a cgroup denies it a huge page. If blocked, it would kill the
        // process.
        sigdelset(&all, SIGBUS);
        pthread_sigmask(SIG_SETMASK, &all, &before_);
    }
    BlockedSignals(const BlockedSignals&) = delete;
    BlockedSignals& operator=(const BlockedSignals&) = delete;
    ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

private:
    sigset_t before_{};
};

/// One lcore, which may run anywhere: by default EAL starts a worker for each CPU.
std::string single_lcore() {
    cpu_set_t allowed;
    os::check(sched_getaffinity(0, sizeof allowed, &allowed), "cannot read the CPU affinity");
    std::string cpus;
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
        if (CPU_ISSET(cpu, &allowed)) cpus += os::text(cpus.empty() ? "" : ",", cpu);
    }
    return os::text("--lcores=0@(", cpus, ")");
}

Arguments command_line(const std::string& nic, const std::string& extra_arguments) {
    std::istringstream text(extra_arguments);
    const Arguments extra(std::istream_iterator<std::string>(text), {});
    const auto given = [&](const char* option) {
        return std::ranges::any_of(extra, [&](auto& word) { return word.starts_with(option); });
    };

    Arguments words{"softhca", "--no-shconf", "--no-telemetry"};
    if (given("--log-level")) {
        echo_log();
    } else {
        words.emplace_back("--log-level=*:warning");
    }
    if (!given("-l") && !given("-c") && !given("--lcores")) words.push_back(single_lcore());
    if (nic.empty()) {
        words.insert(words.end(), {"--no-pci", "--no-huge", "--iova-mode=va", "-m", "128"});
    } else {
        words.insert(words.end(), {"--allow", nic});
        if (!given("--no-huge") && !given("--legacy-mem")) words.emplace_back("--in-memory");
    }
    // The user's arguments go last, because the later of two values for an option wins.
    words.insert(words.end(), extra.begin(), extra.end());
    return words;
}

/// Starts EAL. On failure, returns the message for the user.
std::optional<std::string> initialise(const std::string& nic, const std::string& extra) {
    Arguments words = command_line(nic, extra);
    std::vector<char*> arguments;
    for (std::string& word : words) arguments.push_back(word.data());
    arguments.push_back(nullptr);

    eal_process = getpid();
    if (rte_eal_init(static_cast<int>(words.size()), arguments.data()) >= 0) return std::nullopt;

    const std::string log = take_log();
    const auto says = [&](const char* text) { return log.find(text) != std::string::npos; };
    if (says("'command line'")) {
        return os::text("DPDK refuses --eal '", extra, "'; correct it or leave it out", log);
    }
    if (says("DMA remapping")) return os::text(memory_lock_advice, log);
    if (says("DDP package")) return os::text(ice_package_advice, log);
    if (says("Cannot probe devices")) {
        return os::text(
            "the NIC's driver did not start; check that no other process has the NIC, "
            "and run as root",
            log);
    }
    // This is tested last, since EAL warns of a page size that has no pages even if another will
    // do.
    if (says("hugepage information")) {
        return os::text(
            "a PCI port needs huge pages, and this process can get none; reserve some "
            "with `sysctl vm.nr_hugepages=64`",
            log);
    }
    return os::text("DPDK did not start", extra.empty() ? "" : "; check --eal", log);
}

}  // namespace

void run_control_path(const std::function<void()>& work) {
    const os::NoCancellation no_cancellation;
    const os::LockGuard lock(control_path_mutex);
    take_log();
    std::future<void> outcome = [&] {
        const BlockedSignals blocked;
        return std::async(std::launch::async, work);
    }();
    outcome.get();
}

/// Drivers start their timers on the main lcore, whose thread has long ended.
void run_timers() {
    if (!control_path_mutex.try_lock()) return;
    const os::LockGuard lock(control_path_mutex, std::adopt_lock);
    const unsigned own = std::exchange(RTE_PER_LCORE(_lcore_id), rte_get_main_lcore());
    rte_timer_manage();
    RTE_PER_LCORE(_lcore_id) = own;
}

void start_eal(const std::string& nic, const std::string& extra_arguments) {
    static const bool has_nic = !nic.empty();
    static const auto failure = initialise(nic, extra_arguments);
    if (failure) throw os::Error(EINVAL, *failure);
    if (!nic.empty() && !has_nic) {
        throw os::Error(ENOTSUP,
                        "DPDK has started without huge pages, for a virtual port; open "
                        "the NIC's port first");
    }
}

bool eal_belongs_to_parent() {
    return eal_process != 0 && eal_process != getpid();
}

}  // namespace softhca::dpdk
