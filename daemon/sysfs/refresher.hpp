#pragma once

#include <condition_variable>
#include <filesystem>
#include <map>
#include <mutex>
#include <optional>

#include "daemon/core/event_loop.hpp"
#include "daemon/core/state_folder.hpp"
#include "daemon/sysfs/live_tree.hpp"
#include "os/thread.hpp"

namespace softhca::fabric {

/// Keeps all of a fabric's trees up to date, also those of earlier daemons. It works on a thread of
/// its own and from the fabric's files alone, so a slow disk holds up no request.
class SysfsRefresher {
public:
    SysfsRefresher(EventLoop& loop, const StateFolder& folder);
    SysfsRefresher(const SysfsRefresher&) = delete;
    ~SysfsRefresher() { stop(); }

    /// Nothing is written once this has returned, unless by refresh().
    void stop();
    /// One round. Not for use while the thread runs.
    void refresh();

private:
    void run();
    /// Sleeps until the deadline, or until stop() is called.
    bool is_stopped_by(EventLoop::Clock::time_point deadline);
    void run_in(EventLoop& loop);

    const StateFolder& folder_;
    std::map<std::filesystem::path, LiveTree> trees_;
    std::mutex mutex_;
    std::condition_variable stopping_;
    bool is_stopped_ = false;
    std::optional<os::Thread> thread_;
};

}  // namespace softhca::fabric
