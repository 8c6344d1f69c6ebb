#pragma once

#include <atomic>
#include <optional>

#include "device/engine/payoff.hpp"
#include "os/thread.hpp"
#include "os/waker.hpp"
#include "transport/time.hpp"

namespace softhca::device {

class Engine;

/// Moves frames and runs timers while the application sleeps, computes or spins on memory.
///
/// While the application polls, it keeps out of the way: it naps, with the doorbells off. Otherwise
/// it sleeps until a doorbell or a deadline. Only that sleep is unbounded, and it begins with: arm,
/// fence, look again. So a wrong guess about the application costs a nap, never a wake-up.
class ProgressThread {
public:
    explicit ProgressThread(Engine& engine);

    void start();
    bool has_started() const { return thread_.has_value(); }
    void stop();
    void disown();

    // What the application is doing. These write shared state only when it changes.
    void note_poll() { set(has_polled_, true); }
    void note_arming() { set(awaits_event_, true); }
    void note_busy_polling() { set(awaits_event_, false); }

    /// Makes sure that the thread looks at the engine by then, or within a nap.
    void wake_by(transport::Time when) {
        if (when < sleeps_until_.load()) wake_now();
    }
    void wake_now();
    /// Whether it sleeps, or the application may: a nap's end would then come too late.
    bool needs_doorbells() const {
        return awaits_event_ || sleeps_until_.load() != transport::at_once;
    }

private:
    static void set(std::atomic<bool>& flag, bool value) {
        if (flag.load(std::memory_order_relaxed) != value)
            flag.store(value, std::memory_order_relaxed);
    }

    void run();
    bool wait(transport::Time until);
    transport::Time attend(bool was_called);
    bool application_polls();
    bool work();
    bool spin();
    bool is_stuck_beside_peer();
    transport::Time prepare_to_sleep(transport::Time now);

    Engine& engine_;
    os::Alarm alarm_;
    std::atomic<bool> is_stopping_ = false;
    std::atomic<bool> has_polled_ = false;
    std::atomic<bool> awaits_event_ = false;
    std::atomic<transport::Time> sleeps_until_ = transport::at_once;

    transport::Time last_work_;
    transport::Time next_tidying_;
    transport::Time polled_since_ = transport::never;
    transport::Time last_waking_;
    unsigned quick_wakings_ = 0;
    Payoff spinning_;
    std::optional<os::Thread> thread_;
};

}  // namespace softhca::device
