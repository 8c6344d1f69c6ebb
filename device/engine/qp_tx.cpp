#include "device/engine/qp_tx.hpp"

#include <atomic>
#include <utility>

namespace softhca::device {
namespace {

constexpr std::uint32_t lane_count = 4;
constexpr std::size_t bytes_a_turn = 80 * 1024;

std::uint32_t lane_of_this_thread() {
    static constinit std::atomic<std::uint32_t> posting_threads = 0;
    static constinit thread_local std::uint32_t ordinal = 0;
    if (ordinal == 0) ordinal = ++posting_threads;
    return (ordinal - 1) % lane_count;
}

}  // namespace

void Uplink::aim_at(std::uint32_t remote_qpn, std::uint64_t port_guid) {
    remote_qpn_ = remote_qpn;
    destination_.port_guid = port_guid;
    if (leads_to_port()) destination_ = {.port_guid = port_guid};
    if (!sends_datagrams_) followed_thread_ = 0;
}

void Uplink::aim_at(const transport::Recipient& recipient, std::uint64_t port_guid) {
    sends_datagrams_ = true;
    aim_at(recipient.qp, port_guid);
    if (!is_for_group()) return;
    audience_ = {.tag = Subscriptions::tag_of(recipient.header.destination, port_guid),
                 .port_guid = port_guid,
                 .leaves_by_port = port_guid != 0};
}

void Uplink::forget_peer() {
    awaited_ = nullptr;
    sent_position_ = marked_position_ = 0;
    set_answer_waiting(false);
    // The peer normally takes this entry back, but it may have died first.
    outputs_->waiting_answers().erase(own_qpn_);
}

void Uplink::lose_patience() {
    if (!is_waiting() || !std::exchange(is_impatient_, true)) return;
    if (Outlet* way = outlet()) {
        const std::lock_guard lock(way->lock);
        way->is_stalled = true;
    }
}

void Uplink::change_lane() {
    const std::uint32_t lane = lane_of_this_thread();
    if (lane != destination_.lane && !leads_to_port()) {
        if (is_waiting() || is_unread(sent_position_)) return;
        destination_.lane = lane;
        sent_position_ = marked_position_ = 0;
    }
    followed_thread_ = os::thread_identity();
}

void Uplink::mark_sent_frames() {
    marked_position_ = sent_position_;
    answer_waited_ = false;
}

// In this order: a peer publishes that its answer waits before it releases the request's frame.
bool Uplink::delays_answer() {
    if (is_unread(marked_position_)) return true;
    const bool answer_waits =
        !leads_to_port() && outputs_->waiting_answers().contains(own_qpn_) && outlet() != nullptr;
    // An answer that has just stopped waiting gets a whole time-out to arrive.
    return std::exchange(answer_waited_, answer_waits) || answer_waits;
}

void Uplink::publish_waiting_answer(bool is_waiting) {
    // Beyond a port, the peer's number may by chance be that of a QP in this fabric.
    const std::uint32_t peer = is_waiting && !leads_to_port() ? remote_qpn_ : nobody;
    const std::uint32_t former = std::exchange(waiting_answer_for_, peer);
    if (former == peer) return;
    if (former != nobody) outputs_->waiting_answers().erase(former);
    if (peer != nobody) outputs_->waiting_answers().insert(peer);
}

bool Uplink::is_unread(std::uint64_t position) {
    Outlet* way = position != 0 ? outlet() : nullptr;
    if (way == nullptr) return false;
    const std::lock_guard lock(way->lock);
    // A position beyond the end was one on a former link.
    return position <= way->link->position() && way->link->is_unread(position);
}

Outlet* Uplink::outlet() {
    if (is_for_group()) return outputs_->full_outlet_of(audience_);
    // Asked each time, since the number may have been freed and leased to another process.
    if (!leads_to_port()) destination_.member = outputs_->owner_of(remote_qpn_);
    Outlet* found = outputs_->reach(destination_, slot_hint_);
    if (found == nullptr) return nullptr;
    slot_hint_ = found->slot;
    destination_.lane = found->destination.lane;
    return found;
}

Uplink::Turn::Turn(Uplink& uplink) : uplink_(uplink), outlet_(uplink.outlet()) {
    if (outlet_ == nullptr) return;
    lock_ = std::unique_lock(outlet_->lock);
    const bool may_go = uplink.has_turn_ || !outlet_->has_line();
    if (may_go && !uplink.is_for_group()) allowance_ = bytes_a_turn;
}

std::uint8_t* Uplink::Turn::reserve(std::size_t size, transport::Traffic traffic) {
    aside_ = nullptr;
    reserved_ = size;
    if (outlet_ != nullptr) {
        const bool may_go = bytes_ < allowance_ || traffic == transport::Traffic::acknowledgement;
        std::uint8_t* room = may_go ? outlet_->link->reserve(size, traffic) : nullptr;
        if (room != nullptr || !uplink_.sends_datagrams_ || !outlet_->is_stalled) return room;
    }
    return set_aside();
}

std::uint8_t* Uplink::Turn::set_aside() {
    FrameBuffer& room = outlet_ != nullptr ? outlet_->scratch() : uplink_.outputs_->scratch(lock_);
    aside_ = room.data();
    return room.data();
}

void Uplink::Turn::commit() {
    ++frames_;
    bytes_ += reserved_;
    if (aside_ != nullptr) return commit_aside();
    has_sent_ = true;
    outlet_->link->commit();
}

void Uplink::Turn::commit_aside() {
    if (outlet_ != nullptr) {
        uplink_.counters_ != nullptr ? add(*uplink_.counters_, Counter::unsent)
                                     : uplink_.outputs_->count_unsent();
    } else if (uplink_.is_for_group()) {
        uplink_.outputs_->multicast(uplink_.audience_, {aside_, reserved_});
    } else if (!uplink_.leads_to_port()) {
        uplink_.unreached_qpn_ = uplink_.remote_qpn_;
    }
}

void Uplink::Turn::finish(bool is_done) {
    if (Counters* counters = uplink_.counters_) {
        (*counters)[Counter::sent_packets] += frames_;
        (*counters)[Counter::sent_bytes] += bytes_;
        if (uplink_.is_for_group()) (*counters)[Counter::sent_multicast] += frames_;
    }
    if (outlet_ == nullptr) return;
    if (has_sent_) uplink_.sent_position_ = outlet_->link->position();
    if (!is_done && uplink_.awaited_ != outlet_) join_line();
    uplink_.outputs_->flush(*outlet_);
}

void Uplink::Turn::join_line() try {
    outlet_->join_line(uplink_.own_qpn_);
    uplink_.awaited_ = outlet_;
    uplink_.is_impatient_ = false;
} catch (const std::bad_alloc&) {
    uplink_.outputs_->flush(*outlet_);
    throw;
}

}  // namespace softhca::device
