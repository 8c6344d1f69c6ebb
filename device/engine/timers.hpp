#pragma once

#include "device/engine/progress_thread.hpp"
#include "device/engine/rx_path.hpp"

namespace softhca::device {

/// The QPs' timers. An expired timer calls PacketHandler::tick. A timer is never cancelled: a QP
/// ignores a tick that it no longer needs.
///
/// Most timers are stopped within microseconds, as when an acknowledgement arrives. A QP asks for
/// those as a lazy tick, which costs it one bit. A single timer then serves all lazy ticks.
class Timers {
public:
    Timers(const Clock& clock, const QpTable& qps, RxPath& rx, ProgressThread& thread)
        : clock_(clock), qps_(qps), rx_(rx), thread_(thread) {
        heap_.reserve(4096);  // so that a process which has run out of memory keeps its timers
    }

    [[gnu::noinline]] void schedule(std::uint32_t qpn, transport::Time when);
    /// Asks for a tick within `transport::slack`, or withdraws the request. Cannot fail.
    [[gnu::noinline]] void set_lazy_tick(std::uint32_t qpn, bool is_wanted)
        REQUIRES_SHARED(the_object_lock);

    transport::Time earliest() const { return earliest_; }
    void run(transport::Time now) REQUIRES_SHARED(the_object_lock);

private:
    static constexpr std::uint32_t lazy_ticks = 0;  ///< in place of a QP number

    struct Timer {
        transport::Time when;
        std::uint32_t qpn;

        bool operator>(const Timer& other) const { return when > other.when; }
    };

    std::optional<Timer> take_due(transport::Time now);
    void fire(const Timer& timer) REQUIRES_SHARED(the_object_lock);

    const Clock& clock_;
    const QpTable& qps_;
    RxPath& rx_;
    ProgressThread& thread_;
    std::atomic<bool> has_lazy_timer_ = false;
    std::atomic<transport::Time> earliest_ = transport::never;
    os::SpinLock lock_;
    std::vector<Timer> heap_ GUARDED_BY(lock_);
};

}  // namespace softhca::device
