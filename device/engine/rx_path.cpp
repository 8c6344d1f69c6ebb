#include "device/engine/rx_path.hpp"

#include "device/engine/nat.hpp"
#include "device/progress_policy.hpp"
#include "os/log.hpp"

namespace softhca::device {

using fabric::Counter;
using transport::Frame;

namespace {

/// What a burst amounts to, given the opcodes of its valid frames.
RxPath::Received kind_of(transport::Opcodes seen) {
    using namespace transport::opcodes;
    return seen.intersects((sends | writes).without(unfinished)) ? RxPath::Received::message
                                                                 : RxPath::Received::frames;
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
        if (queue.peek() == Receiver::Frames::none || !queue.lock.try_lock()) continue;
        const os::LockGuard lock(queue.lock, std::adopt_lock);
        received = std::max(received, deliver_burst(queue));
    }
    return received;
}

void RxPath::drain(const OwnedPort* egress) {
    for (const std::size_t slot : queues_.slots()) {
        if (egress == nullptr || queues_[slot].egress == egress) drain_queue(queues_[slot]);
    }
}

void RxPath::drain_queue(RxQueue& queue) {
    // No link holds more bursts than this, so a sender that keeps going cannot keep us here.
    constexpr std::size_t capacity =
        4096 / RxQueue::burst_size + Ring::arena_size / Ring::part_size;
    const os::LockGuard lock(queue.lock);
    for (std::size_t done = 0; done < capacity && queue.peek() != Receiver::Frames::none; ++done) {
        queue.skips_next_poll = false;
        if (deliver_burst(queue) == Received::nothing) break;
    }
}

RxPath::Received RxPath::deliver_burst(RxQueue& queue) {
    if (queue.ring != nullptr) [[likely]]
        return deliver_from_ring(queue);
    const Received received = deliver_for_port(queue);
    if (received != Received::nothing) queue.was_used.store(true, std::memory_order_relaxed);
    return received;
}

RxPath::Received RxPath::deliver_from_ring(RxQueue& queue) {
    queue.was_used.store(true, std::memory_order_relaxed);
    std::size_t valid = 0;
    Frame* next = queue.frames.data();
    transport::Opcodes seen;
    queue.ring->receive_each([&](transport::Bytes bytes) REQUIRES_SHARED(the_object_lock) {
        if (!check(queue, bytes, *next, transport::IcrcRule::optional)) return true;
        seen = seen | transport::Opcodes(next++->packet.opcode);
        return ++valid < RxQueue::burst_size;
    });
    dispatch(queue, std::span(queue.frames).first(valid));
    queue.ring->release();
    return kind_of(seen);
}

RxPath::Received RxPath::deliver_for_port(RxQueue& queue) {
    if (queue.egress != nullptr)
        return queue.egress->relay_out(tx_, *queue.link) > 0 ? Received::frames : Received::nothing;
    if (std::exchange(queue.skips_next_poll, false)) return Received::nothing;
    const std::size_t count = queue.link->receive(queue.bytes);
    if (count == 0) return Received::nothing;
    watch(queue);  // the port may hold more frames than its descriptor shows
    const auto rule = queue.ingress->port->has_checked_icrcs() ? transport::IcrcRule::checked
                                                               : transport::IcrcRule::required;
    std::size_t valid = 0;
    transport::Opcodes seen;
    for (const transport::Bytes bytes : std::span(queue.bytes).first(count)) {
        Frame& frame = queue.frames[valid];
        if (!check(queue, bytes, frame, rule) || !queue.ingress->admits(frame)) continue;
        ++valid;
        seen = seen | transport::Opcodes(frame.packet.opcode);
    }
    const std::size_t strays = dispatch(queue, std::span(queue.frames).first(valid));
    queue.link->release();
    if (count + strays > valid) queue.ingress->dropped_frames += count + strays - valid;
    const Received received = kind_of(seen);
    constexpr std::size_t message_and_ack = 2;
    queue.skips_next_poll = policy::skip_poll_after_message && received == Received::message &&
                            count <= message_and_ack && queue.ingress->port->makes_system_calls();
    return received;
}

bool RxPath::check(const RxQueue& queue, transport::Bytes bytes, Frame& frame,
                   transport::IcrcRule rule) {
    const transport::ParseResult result = parse_frame(bytes, frame, rule);
    if (result != transport::ParseResult::valid) [[unlikely]]
        count_invalid(queue, frame, result);
    return result == transport::ParseResult::valid;
}

void RxPath::count_invalid(const RxQueue& queue, const Frame& frame,
                           transport::ParseResult result) {
    using enum transport::ParseResult;
    if (result != bad_icrc)
        return count_drops(queue, nullptr,
                           result == not_roce ? Counter::stray : Counter::malformed);
    count_drops(queue, qps_.find(frame.packet.destination_qp), Counter::bad_icrc);
    if (queue.ingress != nullptr) warn_of_bad_icrc(membership_, *queue.ingress, frame);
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
std::size_t RxPath::dispatch(const RxQueue& queue, std::span<const Frame> frames) try {
    if (frames.size() == 1) [[likely]]
        return dispatch_run(queue, frames);
    std::size_t strays = 0;
    while (!frames.empty()) {
        const std::uint32_t qpn = frames.front().packet.destination_qp;
        std::size_t length = 1;
        while (length < frames.size() && frames[length].packet.destination_qp == qpn) ++length;
        strays += dispatch_run(queue, frames.first(length));
        frames = frames.subspan(length);
    }
    return strays;
} catch (const std::bad_alloc&) {
    // Drop the rest of the burst. If it stayed unread, the sender would never retransmit it.
    os::warn("softhca: frames are dropped: out of memory");
    return 0;
}

std::size_t RxPath::dispatch_run(const RxQueue& queue, std::span<const Frame> frames) {
    PacketHandler* qp = qps_.find(frames.front().packet.destination_qp);
    const std::size_t strays = qp != nullptr ? qp->receive(frames) : pass_on(queue, frames);
    if (strays > 0) count_drops(queue, qp, Counter::stray, strays, &frames.front());
    return strays;
}

std::size_t RxPath::pass_on(const RxQueue& queue, std::span<const Frame> frames) {
    if (queue.ingress != nullptr) return queue.ingress->relay_in(tx_, frames);
    const bool is_multicast = frames.front().packet.destination_qp == transport::multicast_qp;
    return is_multicast ? groups_.receive(frames, queue.link->port_guid()) : frames.size();
}

void RxPath::unwatch_idle() {
    std::size_t watched = 0;
    for ([[maybe_unused]] const std::size_t slot : watched_) ++watched;
    if (watched <= 1) return;
    for (const std::size_t slot : watched_) {
        RxQueue& queue = queues_[slot];
        // Each poll of a socket is a system call, which would slow down the traffic on rings.
        const bool is_socket = queue.ingress != nullptr && queue.ingress->is_borrowed();
        if (!is_socket && watched <= policy::always_watched_rings) continue;
        if (!queue.lock.try_lock()) continue;
        const os::LockGuard lock(queue.lock, std::adopt_lock);  // excludes disarm()
        if (queue.was_used.exchange(false) || !queue.link->arm()) continue;
        std::atomic_thread_fence(std::memory_order_seq_cst);  // as Doorbell::arm() demands
        const Receiver::Frames frames = queue.link->peek();
        if (frames == Receiver::Frames::none || (is_socket && frames != Receiver::Frames::some))
            watched_.erase(slot);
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
