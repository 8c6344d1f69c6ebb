#include "device/engine/timers.hpp"

#include <boost/container/small_vector.hpp>

namespace softhca::device {

void Timers::schedule(std::uint32_t qpn, transport::Time when) {
    os::UniqueLock lock(lock_);
    // One place stays free for the timer of the lazy ticks, so that adding it never allocates.
    if (qpn != lazy_ticks && heap_.size() + 1 >= heap_.capacity())
        heap_.reserve(2 * heap_.capacity());
    heap_.push_back({when, qpn});
    std::ranges::push_heap(heap_, std::greater<>());
    earliest_ = heap_.front().when;
    lock.unlock();
    thread_.wake_by(when);
}

void Timers::set_lazy_tick(std::uint32_t qpn, bool is_wanted) {
    qps_.mark(qpn, is_wanted);
    if (is_wanted && !has_lazy_timer_ && !has_lazy_timer_.exchange(true)) [[unlikely]]
        schedule(lazy_ticks, clock_.now() + transport::slack);
}

void Timers::run(transport::Time now) {
    if (now < earliest()) return;
    boost::container::small_vector<Timer, 16> due;
    while (const std::optional<Timer> timer = take_due(now)) {
        if (PacketHandler* qp = qps_.find(timer->qpn)) qp->prepare_tick(timer->when);
        try {
            due.push_back(*timer);
        } catch (const std::bad_alloc&) {
            rx_.drain();
            fire(*timer);
        }
    }
    // If prepare_tick() found no response waiting at the peer, the response may be in a ring by
    // now. It must be delivered before its request times out.
    rx_.drain();
    for (const Timer& timer : due) fire(timer);
    while (const std::optional<Timer> timer = take_due(now)) fire(*timer);
}

std::optional<Timers::Timer> Timers::take_due(transport::Time now) {
    const os::LockGuard lock(lock_);
    if (now < earliest()) return std::nullopt;
    const Timer timer = heap_.front();
    std::ranges::pop_heap(heap_, std::greater<>());
    heap_.pop_back();
    earliest_ = heap_.empty() ? transport::never : heap_.front().when;
    return timer;
}

void Timers::fire(const Timer& timer) {
    if (timer.qpn == lazy_ticks) {
        has_lazy_timer_ = false;  // first, so that a mark which we miss starts a new timer
        qps_.tick_marked();
    } else if (PacketHandler* qp = qps_.find(timer.qpn)) {
        qp->tick(timer.when);
    }
}

}  // namespace softhca::device
