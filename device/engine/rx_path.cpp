#include "device/engine/rx_path.hpp"

#include "device/engine/nat.hpp"
#include "device/progress_policy.hpp"
#include "os/log.hpp"

namespace softhca::device {

using fabric::Counter;
using transport::Frame;

namespace {

bool ends_message(transport::Opcode opcode) {
    using namespace transport::opcodes;
    return (sends | writes).contains(opcode) && !unfinished.contains(opcode);
}

}  // namespace

bool RxQueue::read_doorbell() {
    if (!is_new) return link->consume();
    const os::LockGuard guard(lock);  // so that RxPath::drain() waits until the ring is mapped
    is_new = false;
    return link->consume();
}

void RxPath::add_ring(std::unique_ptr<Receiver> link, const OwnedPort* egress) {
    queues_.emplace(std::move(link), nullptr, egress);
}

void RxPath::add_port(std::unique_ptr<Receiver> link, OwnedPort& port) {
    watch(queues_.emplace(std::move(link), &port, nullptr));
    has_port_ = true;
}

void RxPath::remove(RxQueue& queue) {
    drain_queue(queue);
    watched_.erase(queue.slot);
    queues_.take(queue.slot);
}

RxQueue* RxPath::find(int descriptor) const {
    return queues_.find_if(
        [&](const RxQueue& queue) { return queue.link->descriptor() == descriptor; });
}

std::vector<int> RxPath::descriptors_of_new_rings() const {
    std::vector<int> descriptors;
    for (const std::size_t slot : queues_.slots()) {
        if (queues_[slot].is_new) descriptors.push_back(queues_[slot].link->descriptor());
    }
    return descriptors;
}

bool RxPath::has_port_to_poll() const {
    return has_port_ && queues_.find_if([](const RxQueue& queue) {
        return queue.ingress != nullptr && queue.ingress->needs_polling();
    }) != nullptr;
}

RxPath::Received RxPath::poll() {
    Received received = Received::nothing;
    for (const std::size_t slot : watched_) {
        RxQueue& queue = queues_[slot];
        if (queue.link->peek() == Receiver::Frames::none || !queue.lock.try_lock()) continue;
        const os::LockGuard lock(queue.lock, std::adopt_lock);
        queue.has_ended_message = false;
        if (deliver_burst(queue) == 0) continue;
        received =
            std::max(received, queue.has_ended_message ? Received::message : Received::frames);
    }
    return received;
}

void RxPath::drain(const OwnedPort* egress) {
    for (const std::size_t slot : queues_.slots()) {
        if (egress == nullptr || queues_[slot].egress == egress) drain_queue(queues_[slot]);
    }
}

void RxPath::drain_queue(RxQueue& queue) {
    // No link holds more frames than this, so a sender that keeps going cannot keep us here.
    constexpr std::size_t capacity = 4096;
    const os::LockGuard lock(queue.lock);
    for (std::size_t total = 0; total < capacity && queue.link->peek() != Receiver::Frames::none;) {
        const std::size_t count = deliver_burst(queue);
        if (count == 0) break;
        total += count;
    }
}

std::size_t RxPath::deliver_burst(RxQueue& queue) {
    const std::size_t count = queue.egress != nullptr ? queue.egress->relay_out(tx_, *queue.link)
                                                      : queue.link->receive(queue.bytes);
    if (count == 0) return 0;
    queue.was_used.store(true, std::memory_order_relaxed);
    if (queue.egress != nullptr) return count;

    std::size_t valid = 0;
    for (const transport::Bytes bytes : std::span(queue.bytes).first(count)) {
        Frame& frame = queue.frames[valid];
        if (check(queue, bytes, frame) &&
            (queue.ingress == nullptr || queue.ingress->admits(frame))) {
            queue.bytes[valid++] = bytes;
            queue.has_ended_message |= ends_message(frame.packet.opcode);
        }
    }
    std::size_t strays = 0;
    try {
        strays = dispatch(queue, valid);
    } catch (const std::bad_alloc&) {
        // Drop the rest of the burst. If it stayed unread, the sender would never retransmit it.
        os::warn("softhca: frames are dropped: out of memory");
    }
    queue.link->release();
    if (queue.ingress != nullptr && count + strays > valid)
        queue.ingress->dropped_frames += count + strays - valid;
    return count;
}

bool RxPath::check(const RxQueue& queue, transport::Bytes bytes, Frame& frame) {
    switch (parse_frame(bytes, frame)) {
    case transport::ParseResult::valid: return true;
    case transport::ParseResult::not_roce: count_drops(queue, nullptr, Counter::stray); break;
    case transport::ParseResult::malformed: count_drops(queue, nullptr, Counter::malformed); break;
    case transport::ParseResult::bad_icrc:
        count_drops(queue, qps_.find(frame.packet.destination_qp), Counter::bad_icrc);
        if (queue.ingress != nullptr) warn_of_bad_icrc(membership_, *queue.ingress, frame);
    }
    return false;
}

void RxPath::count_drops(const RxQueue& queue, PacketHandler* qp, Counter why, std::size_t frames,
                         const Frame* first) {
    if (fabric::Counters* counters = qp != nullptr ? qp->counters() : nullptr)
        return fabric::add(*counters, why, frames);
    if (queue.ingress != nullptr) return stats_.count(queue.ingress->adapter.guid, why, frames);
    // A ring serves all of a process's adapters, so only the frame can tell which one it was for.
    stats_.count(first != nullptr ? stats_.guid_at(first->network_header().destination) : 0, why,
                 frames);
}

/// Consecutive frames for one QP go to it together, and so share its lock and an acknowledgement.
/// Returns how many frames were strays.
std::size_t RxPath::dispatch(const RxQueue& queue, std::size_t count) {
    std::size_t strays = 0;
    for (std::size_t first = 0, end = 0; first < count; first = end) {
        const std::uint32_t qpn = queue.frames[first].packet.destination_qp;
        while (end < count && queue.frames[end].packet.destination_qp == qpn) ++end;
        const auto run = std::span(queue.frames).subspan(first, end - first);
        PacketHandler* qp = qps_.find(qpn);
        std::size_t refused = run.size();
        if (qp != nullptr) {
            refused = qp->receive(run);
        } else if (queue.ingress != nullptr) {
            refused = queue.ingress->relay_in(tx_, run, {&queue.bytes[first], run.size()});
        } else if (qpn == transport::multicast_qp) {
            refused = groups_.receive(run, queue.link->port_guid());
        }
        if (refused > 0) count_drops(queue, qp, Counter::stray, refused, &run.front());
        strays += refused;
    }
    return strays;
}

void RxPath::unwatch_idle() {
    std::size_t watched = 0;
    for ([[maybe_unused]] const std::size_t slot : watched_) ++watched;
    if (watched <= policy::always_watched_rings) return;
    for (const std::size_t slot : watched_) {
        RxQueue& queue = queues_[slot];
        if (!queue.lock.try_lock()) continue;
        const os::LockGuard lock(queue.lock, std::adopt_lock);  // excludes disarm()
        if (queue.was_used.exchange(false) || !queue.link->arm()) continue;
        std::atomic_thread_fence(std::memory_order_seq_cst);  // as Doorbell::arm() demands
        if (queue.link->peek() == Receiver::Frames::none) watched_.erase(slot);
    }
}

bool RxPath::arm() {
    bool all = true;
    for (const std::size_t slot : watched_) all &= queues_[slot].link->arm();
    return all;
}

void RxPath::disarm() {
    for (const std::size_t slot : watched_) {
        RxQueue& queue = queues_[slot];
        if (!queue.lock.try_lock()) continue;
        // A link that unwatch_idle() has just dropped must keep its doorbell armed.
        if (watched_.contains(slot)) queue.link->disarm();
        queue.lock.unlock();
    }
}

bool RxPath::has_frames() const {
    for (const std::size_t slot : watched_) {
        const RxQueue& queue = queues_[slot];
        const bool is_blocked = queue.egress != nullptr && tx_.has_backlog(*queue.egress->tx_queue);
        if (!is_blocked && queue.link->peek() == Receiver::Frames::some) return true;
    }
    return false;
}

}  // namespace softhca::device
