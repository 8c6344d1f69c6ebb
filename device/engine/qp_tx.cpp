#include "device/engine/qp_tx.hpp"

namespace softhca::device {
namespace {

constexpr std::uint32_t rings_per_peer = 4;

std::uint32_t ring_of_this_thread() {
    static constinit std::atomic<std::uint32_t> posting_threads = 0;
    static constinit thread_local std::uint32_t ordinal = 0;
    if (ordinal == 0) ordinal = ++posting_threads;
    return (ordinal - 1) % rings_per_peer;
}

}  // namespace

void QpTx::set_destination(std::uint32_t remote_qpn, std::uint64_t port_guid) {
    remote_qpn_ = remote_qpn;
    known_ring_ = nullptr;
    destination_.port_guid = port_guid;
    if (uses_port()) destination_ = {.port_guid = port_guid};
    if (!sends_datagrams_) ring_thread_ = 0;
}

void QpTx::set_destination(const transport::UdDestination& destination, std::uint64_t port_guid) {
    sends_datagrams_ = true;
    set_destination(destination.qp, port_guid);
    if (!is_multicast()) return;
    multicast_target_ = {
        .tag = fabric::Subscriptions::tag_of(destination.header.destination, port_guid),
        .port_guid = port_guid,
        .leaves_by_port = port_guid != 0};
}

void QpTx::reset() {
    waiting_on_ = nullptr;
    sent_position_ = marked_position_ = 0;
    set_response_blocked(false);
    // The peer normally removes this entry, but it may have died first.
    tx_->membership().blocked_responses().erase(own_qpn_);
}

void QpTx::limit_datagram_wait() {
    if (!is_waiting() || !std::exchange(has_waited_a_tick_, true)) return;
    if (TxQueue* link_queue = queue()) {
        const os::LockGuard lock(link_queue->lock);
        link_queue->is_stalled = true;
    }
}

void QpTx::change_ring() {
    const std::uint32_t ring = ring_of_this_thread();
    if (ring != destination_.ring && !uses_port()) {
        if (is_waiting() || is_unread(sent_position_)) return;
        destination_.ring = ring;
        known_ring_ = nullptr;
        sent_position_ = marked_position_ = 0;
    }
    ring_thread_ = os::thread_identity();
}

void QpTx::mark_sent_frames() {
    marked_position_ = sent_position_;
    was_response_blocked_ = false;
}

// The order of the checks matters: a peer publishes that its response is blocked before it
// releases the request's frame.
bool QpTx::delays_answer() {
    if (is_unread(marked_position_)) return true;
    const bool is_blocked = !uses_port() &&
                            tx_->membership().blocked_responses().contains(own_qpn_) &&
                            queue() != nullptr;
    // A response that has just been unblocked gets a whole time-out to arrive.
    return std::exchange(was_response_blocked_, is_blocked) || is_blocked;
}

void QpTx::publish_blocked_response(bool is_blocked) {
    // A peer on the network may happen to have the same number as a QP in this fabric.
    const std::uint32_t peer = is_blocked && !uses_port() ? remote_qpn_ : no_qp;
    const std::uint32_t former = std::exchange(blocked_response_qpn_, peer);
    if (former == peer) return;
    if (former != no_qp) tx_->membership().blocked_responses().erase(former);
    if (peer != no_qp) tx_->membership().blocked_responses().insert(peer);
}

bool QpTx::is_unread(std::uint64_t position) {
    TxQueue* link_queue = position != 0 ? queue() : nullptr;
    if (link_queue == nullptr) return false;
    const os::LockGuard lock(link_queue->lock);
    // A position beyond the end belongs to a link that has since been replaced.
    return position <= link_queue->link->position() && link_queue->link->is_unread(position);
}

TxQueue* QpTx::queue() {
    if (is_multicast()) return tx_->find_full_queue(multicast_target_);
    // The owner is looked up anew, since the number may have been freed and leased to another
    // process.
    if (!uses_port()) destination_.member = tx_->membership().owner_of(remote_qpn_);
    TxQueue* found = tx_->queue_to(destination_, slot_hint_);
    known_ring_ = found != nullptr && found->ring != nullptr && !sends_datagrams_ ? found : nullptr;
    known_removals_ = tx_->removals();
    if (found == nullptr) return nullptr;
    slot_hint_ = found->slot;
    destination_.ring = found->destination.ring;
    return found;
}

void QpTx::note_sent(Volume sent, std::uint64_t position) {
    if (sent.frames == 0) return;
    sent_position_ = position;
    if (counters_ == nullptr) return;
    (*counters_)[fabric::Counter::sent_packets] += sent.frames;
    (*counters_)[fabric::Counter::sent_bytes] += sent.bytes;
}

void QpTx::wait_for_turn(TxQueue& link_queue) try {
    if (waiting_on_ != &link_queue) {
        link_queue.push_waiting_qp(own_qpn_);
        waiting_on_ = &link_queue;
        has_waited_a_tick_ = false;
    }
    tx_->flush(link_queue);
} catch (const std::bad_alloc&) {
    tx_->flush(link_queue);
    throw;
}

QpTx::TxBurst::TxBurst(QpTx& qp) : qp_(qp), queue_(qp.queue()) {
    if (queue_ == nullptr) return;
    lock_ = std::unique_lock(queue_->lock);
    if (qp.is_multicast()) return;
    if (qp.has_turn_ || !locked_queue().has_waiting_qps())
        budget_ = locked_queue().link->prefers_long_turns() ? 4 * bytes_per_turn : bytes_per_turn;
    icrc_rule_ = locked_queue().link->icrc_rule();
}

std::uint8_t* QpTx::TxBurst::reserve(std::size_t size, transport::Traffic traffic) {
    scratch_ = nullptr;
    reserved_ = size;
    if (queue_ != nullptr) {
        const bool may_send =
            sent_.bytes < budget_ || traffic == transport::Traffic::acknowledgement;
        std::uint8_t* room = may_send ? locked_queue().link->reserve(size, traffic) : nullptr;
        if (room != nullptr || !qp_.sends_datagrams_ || !locked_queue().is_stalled) return room;
    }
    return reserve_scratch();
}

std::uint8_t* QpTx::TxBurst::reserve_scratch() {
    FrameBuffer& room = queue_ != nullptr ? locked_queue().scratch : qp_.tx_->scratch(lock_);
    scratch_ = room.data();
    return room.data();
}

void QpTx::TxBurst::commit() {
    sent_.add(reserved_);
    if (scratch_ != nullptr) return drop_or_multicast();
    locked_queue().link->commit();
}

void QpTx::TxBurst::drop_or_multicast() {
    if (queue_ != nullptr) {
        qp_.counters_ != nullptr ? add(*qp_.counters_, fabric::Counter::unsent)
                                 : qp_.tx_->stats().count(0, fabric::Counter::unsent);
    } else if (qp_.is_multicast()) {
        qp_.tx_->multicast(qp_.multicast_target_, {scratch_, reserved_});
    } else if (!qp_.uses_port()) {
        qp_.unreached_qpn_ = qp_.remote_qpn_;
    }
}

void QpTx::TxBurst::finish(bool is_done) {
    if (qp_.is_multicast() && qp_.counters_ != nullptr)
        (*qp_.counters_)[fabric::Counter::sent_multicast] += sent_.frames;
    if (queue_ == nullptr) return qp_.note_sent(sent_, qp_.sent_position_);
    qp_.note_sent(sent_, locked_queue().link->position());
    if (!is_done) return qp_.wait_for_turn(locked_queue());
    qp_.tx_->flush(locked_queue());
}

}  // namespace softhca::device
