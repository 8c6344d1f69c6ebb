#pragma once

#include "device/engine/loop_thread.hpp"

namespace softhca::device {

/// The thread that drives the engine while the application does not. It publishes how long it will
/// sleep, so that other threads wake it only when they have to.
class ProgressThread : public LoopThread {
public:
    using LoopThread::LoopThread;

    /// Makes sure that the thread steps the engine by then, or within `min_check_interval`.
    void wake_by(transport::Time when) {
        if (when < sleeps_until_.load()) wake_now();
    }
    [[gnu::noinline]] void wake_now() {
        sleeps_until_ = transport::at_once;
        waker().wake();
    }

    /// `at_once` says that the thread is running, or will run soon without being woken.
    void set_sleep_deadline(transport::Time until) { sleeps_until_ = until; }
    bool is_asleep() const { return sleeps_until_.load() != transport::at_once; }

private:
    std::atomic<transport::Time> sleeps_until_ = transport::at_once;
};

}  // namespace softhca::device
