#include "device/engine/tx_path.hpp"

#include "device/link/queued_link.hpp"
#include "os/log.hpp"
#include "os/no_cancellation.hpp"

namespace softhca::device {

std::uint32_t TxQueue::pop_waiting_qp() {
    const std::uint32_t qpn = waiting_[front_++];
    if (2 * front_ >= waiting_.size()) {
        waiting_.erase(waiting_.begin(), waiting_.begin() + static_cast<std::ptrdiff_t>(front_));
        front_ = 0;
    }
    return qpn;
}

TxQueue* TxPath::connect(const Destination& destination) noexcept try {
    const auto matches = [&](const TxQueue& queue) { return queue.destination == destination; };
    const bool is_unknown = destination.member == 0 && destination.port_guid == 0;
    if (TxQueue* queue = queues_.find_if(matches); queue != nullptr || is_unknown) return queue;

    const os::NoCancellation no_cancellation;
    const os::LockGuard lock(connecting_);
    if (TxQueue* queue = queues_.find_if(matches)) return queue;
    if (TxQueue* other = find_parallel(destination); other != nullptr && other->serves_all_threads)
        return other;
    const bool is_relay = destination.ring == Destination::relay_ring;
    os::Descriptor socket = membership_.connect_to(
        is_relay                  ? fabric::relay_socket_name(destination.member)
        : destination.member != 0 ? fabric::member_socket_name(destination.member)
                                  : fabric::port_socket_name(destination.port_guid));
    if (!socket) return nullptr;
    std::unique_ptr<RingWriter> ring =
        create_ring(std::move(socket), destination.port_guid, clock_);
    if (requires_icrc_) ring->require_icrc();
    if (destination.member == membership_.id()) has_new_own_ring_ = true;
    poller_.watch(ring->descriptor());
    return &add(destination, is_relay ? with_queue(std::move(ring)) : std::move(ring));
} catch (const std::exception& error) {
    TxQueue* other = share_rings(destination);
    if (other == nullptr) os::warn_of("softhca: cannot reach another process: ", error);
    return other;
}

TxQueue* TxPath::find_parallel(const Destination& destination) const {
    return queues_.find_if(
        [&](const TxQueue& queue) { return queue.destination.is_parallel_to(destination); });
}

TxQueue* TxPath::share_rings(const Destination& destination) {
    for (const std::size_t slot : queues_.slots()) {
        TxQueue& queue = queues_[slot];
        if (queue.destination.is_parallel_to(destination)) queue.serves_all_threads = true;
    }
    return find_parallel(destination);
}

void TxPath::for_each_queue(const MulticastTarget& target, auto visit) {
    membership_.subscriptions().for_each_member(target.tag, [&](fabric::MemberId member) {
        if (TxQueue* queue = connect({.member = member, .port_guid = target.port_guid}))
            visit(*queue);
    });
    if (!target.leaves_by_port) return;
    if (TxQueue* queue = connect({.port_guid = target.port_guid})) visit(*queue);
}

TxQueue* TxPath::find_full_queue(const MulticastTarget& target) {
    TxQueue* full = nullptr;
    for_each_queue(target, [&](TxQueue& queue) {
        const os::LockGuard lock(queue.lock);
        if (queue.link->has_room()) {
            queue.is_stalled = false;
        } else if (!queue.is_stalled) {
            full = &queue;
        }
    });
    return full;
}

void TxPath::multicast(const MulticastTarget& target, transport::Bytes frame) {
    using enum fabric::Counter;
    const bool is_from_port = target.port_guid != 0 && !target.leaves_by_port;
    for_each_queue(target, [&](TxQueue& queue) {
        if (send(queue, {&frame, 1}) == 0)
            stats_.count(target.port_guid, is_from_port ? missed : unsent);
    });
}

std::size_t TxPath::send(TxQueue& queue, std::span<const transport::Bytes> frames) {
    const os::LockGuard lock(queue.lock);
    std::size_t sent = 0;
    while (sent < frames.size() && copy_to(*queue.link, frames[sent])) ++sent;
    flush(queue);
    return sent;
}

void TxPath::remove(TxQueue& queue) {
    ++removals_;
    backlog_.erase(queue.slot);
    maybe_unread_.erase(queue.slot);
    const std::unique_ptr<TxQueue> removed = queues_.take(queue.slot);
    share_rings(queue.destination);  // if the peer is alive, it had no room for this ring
    for (os::UniqueLock lock(queue.lock); queue.has_waiting_qps(); lock.lock()) {
        PacketHandler* qp = qps_.find(queue.pop_waiting_qp());
        lock.unlock();
        if (qp != nullptr) qp->take_turn();
    }
}

TxQueue* TxPath::find(int descriptor) const {
    return queues_.find_if(
        [&](const TxQueue& queue) { return queue.doorbell.descriptor() == descriptor; });
}

void TxPath::flush(TxQueue& queue) {
    if (!queue.link->flush() || queue.has_waiting_qps()) backlog_.insert(queue.slot);
    note_unread(queue);
}

void TxPath::flush_ring(TxQueue& queue, RingWriter& ring) {
    ring.flush();
    note_unread(queue);
}

void TxPath::note_unread(TxQueue& queue) {
    if (queue.may_be_unread) return;
    queue.may_be_unread = true;
    maybe_unread_.insert(queue.slot);
}

bool TxPath::serve_backlog() {
    constexpr int max_turns = 16;  // for each link, since the caller has frames to receive as well
    bool served = false;
    for (const std::size_t slot : backlog_) {
        for (int turn = 0; turn < max_turns; ++turn) {
            const std::optional<std::uint32_t> qpn = next_turn(queues_[slot]);
            if (!qpn) break;
            if (PacketHandler* qp = qps_.find(*qpn)) qp->take_turn();
            served = true;
        }
    }
    return served;
}

std::optional<std::uint32_t> TxPath::next_turn(TxQueue& queue) {
    const os::LockGuard lock(queue.lock);
    if (queue.link->flush() && !queue.has_waiting_qps()) backlog_.erase(queue.slot);
    if (!queue.has_waiting_qps() || !queue.link->has_room()) return std::nullopt;
    queue.is_stalled = false;
    return queue.pop_waiting_qp();
}

bool TxPath::arm() {
    bool all = true;
    for (const std::size_t slot : backlog_) all &= queues_[slot].doorbell.arm();
    return all;
}

bool TxPath::has_unopened_own_ring() {
    if (!has_new_own_ring_) return false;
    const bool has_one = queues_.find_if([this](TxQueue& queue) {
        const os::LockGuard lock(queue.lock);
        return queue.destination.member == membership_.id() && queue.link->position() > 0 &&
               queue.link->is_unread(1);
    }) != nullptr;
    has_new_own_ring_ = has_one;
    return has_one;
}

bool TxPath::has_used_port() const {
    return queues_.find_if([](TxQueue& queue) {
        const os::LockGuard lock(queue.lock);
        return queue.destination.is_port() && queue.link->position() > 0;
    }) != nullptr;
}

void TxPath::wake_stalled_readers(transport::Time now) {
    for (const std::size_t slot : maybe_unread_) {
        TxQueue& queue = queues_[slot];
        if (!queue.lock.try_lock()) continue;
        queue.may_be_unread = queue.link->wake_if_stalled(now);
        if (!queue.may_be_unread) maybe_unread_.erase(slot);
        queue.lock.unlock();
    }
}

}  // namespace softhca::device
