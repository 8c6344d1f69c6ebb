#pragma once

#include <condition_variable>
#include <filesystem>
#include <map>
#include <optional>

#include "daemon/core/event_loop.hpp"
#include "daemon/core/state_folder.hpp"
#include "daemon/sysfs/live_tree.hpp"
#include "os/mutex.hpp"
#include "os/thread.hpp"

namespace softhca::daemon {

/// Keeps all of a fabric's sysfs trees up to date, including those of earlier daemons. It has a
/// thread of its own and reads only the fabric's files, so a slow disk delays no request.
class SysfsRefresher {
public:
    SysfsRefresher(EventLoop& loop, const StateFolder& folder);
    SysfsRefresher(const SysfsRefresher&) = delete;
    ~SysfsRefresher() { stop(); }

    /// After this has returned, only an explicit refresh() writes to the trees.
    void stop() EXCLUDES(mutex_);
    /// Updates each tree once. Only the thread may call this while it runs.
    void refresh();

private:
    /// Sleeps until the deadline or until stop() is called, and returns whether it was.
    bool wait_for_stop(Time deadline) EXCLUDES(mutex_);
    void run();
    /// The fallback if no thread can be started.
    void run_on_loop();

    EventLoop& loop_;
    const StateFolder& folder_;
    std::map<std::filesystem::path, LiveTree> trees_;
    os::Mutex mutex_;  ///< no other lock is taken under it
    std::condition_variable_any stopping_;
    bool is_stopped_ GUARDED_BY(mutex_) = false;
    Timer timer_{loop_, [this] { run_on_loop(); }};
    std::optional<os::Thread> thread_;
};

}  // namespace softhca::daemon
