#include "daemon/sysfs/refresher.hpp"

#include <vector>

#include "daemon/sysfs/tree.hpp"
#include "os/error.hpp"

namespace softhca::fabric {
namespace {

/// Half of the greatest age that a value may have, which leaves the rest for a busy machine.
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

SysfsRefresher::SysfsRefresher(EventLoop& loop, const StateFolder& folder) : folder_(folder) {
    try {
        thread_.emplace("softhca-sysfs", [this] { run(); });
    } catch (const os::Error&) {  // under a tight `ulimit -u`
        run_in(loop);
    }
}

void SysfsRefresher::stop() {
    std::unique_lock lock(mutex_);
    is_stopped_ = true;
    lock.unlock();
    stopping_.notify_one();
    thread_.reset();
}

void SysfsRefresher::run() {
    auto next = EventLoop::Clock::now() + first_delay;
    while (!is_stopped_by(next)) {
        next = EventLoop::Clock::now() + refresh_period;
        refresh();
    }
}

bool SysfsRefresher::is_stopped_by(EventLoop::Clock::time_point deadline) {
    std::unique_lock lock(mutex_);
    return stopping_.wait_until(lock, deadline, [this] { return is_stopped_; });
}

void SysfsRefresher::run_in(EventLoop& loop) {
    if (is_stopped_) return;
    refresh();
    loop.after(refresh_period, [this, &loop] { run_in(loop); });
}

// What fails, as for lack of room or of a descriptor, is tried again in the next round.
void SysfsRefresher::refresh() try {
    const FabricState state(folder_.descriptor());
    for (const std::filesystem::path& root : trees_in(folder_.path())) {
        try {
            trees_.try_emplace(root, root).first->second.show(state);
        } catch (const std::exception&) {
            continue;
        }
    }
} catch (const std::exception&) {
    return;
}

}  // namespace softhca::fabric
