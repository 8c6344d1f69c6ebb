#include "daemon/sysfs/refresher.hpp"

#include <vector>

#include "daemon/sysfs/tree.hpp"
#include "os/error.hpp"

namespace softhca::daemon {
namespace {

/// A value may be one second old. Half of that is left as a margin for a busy machine.
constexpr std::chrono::milliseconds refresh_period{500};
/// Lets a new daemon plug in the adapters of its first client.
constexpr std::chrono::milliseconds first_delay{100};

std::vector<std::filesystem::path> trees_in(const std::filesystem::path& parent) {
    std::vector<std::filesystem::path> trees;
    for (const auto& entry : std::filesystem::directory_iterator(parent)) {
        if (entry.path().filename().native().starts_with(SysfsTree::name_prefix))
            trees.push_back(entry);
    }
    return trees;
}

}  // namespace

SysfsRefresher::SysfsRefresher(EventLoop& loop, const StateFolder& folder)
    : loop_(loop), folder_(folder) {
    try {
        thread_.emplace("softhca-sysfs", [this] { run(); });
    } catch (const os::Error&) {  // under a tight `ulimit -u`
        run_on_loop();
    }
}

void SysfsRefresher::stop() {
    timer_.cancel();
    os::UniqueLock lock(mutex_);
    is_stopped_ = true;
    lock.unlock();
    stopping_.notify_one();
    thread_.reset();
}

void SysfsRefresher::run() {
    auto next = loop_.now() + first_delay;
    while (!wait_for_stop(next)) {
        next = loop_.now() + refresh_period;
        refresh();
    }
}

bool SysfsRefresher::wait_for_stop(Time deadline) {
    const os::LockGuard lock(mutex_);
    while (!is_stopped_ && loop_.now() < deadline) stopping_.wait_until(mutex_, deadline);
    return is_stopped_;
}

void SysfsRefresher::run_on_loop() {
    refresh();
    timer_.set_within(refresh_period);
}

// An update that fails, as on a full disk, is tried again in the next round.
void SysfsRefresher::refresh() try {
    const FabricState state(folder_.descriptor(), loop_.now());
    for (const std::filesystem::path& root : trees_in(folder_.path())) {
        try {
            trees_.try_emplace(root, root).first->second.refresh(state);
        } catch (const std::exception&) {
            continue;
        }
    }
} catch (const std::exception&) {
    return;
}

}  // namespace softhca::daemon
