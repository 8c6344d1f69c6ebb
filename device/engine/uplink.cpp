#include "device/engine/uplink.hpp"

#include <algorithm>
#include <atomic>

namespace softhca::device {
namespace {

constexpr std::uint32_t lane_count = 4;
constexpr std::ptrdiff_t bytes_a_turn = 80 * 1024;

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
}

void Uplink::follow_thread() {
    const std::uint32_t lane = lane_of_this_thread();
    if (lane == destination_.lane || leads_to_port() || is_held_up()) return;
    destination_.lane = lane;
    sent_position_ = 0;
}

bool Uplink::is_held_up() {
    if (place_ == Place::in_line) return true;
    Outlet* way = sent_position_ != 0 ? outlet() : nullptr;
    if (way == nullptr) return false;
    const std::lock_guard lock(way->lock);
    return way->link->is_unread(std::min(sent_position_, way->link->position()));
}

Outlet* Uplink::outlet() {
    // Asked each time, since the number may have been freed and leased to another process.
    if (!leads_to_port()) destination_.member = outputs_->owner_of(remote_qpn_);
    Outlet* found = outputs_->reach(destination_, slot_hint_);
    if (found != nullptr) slot_hint_ = found->slot;
    return found;
}

Uplink::Turn::Turn(Uplink& uplink) : uplink_(uplink), outlet_(uplink.outlet()) {
    if (outlet_ == nullptr) return;
    lock_ = std::unique_lock(outlet_->lock);
    if (uplink.place_ == Place::at_the_front || !outlet_->has_line()) allowance_ = bytes_a_turn;
}

std::uint8_t* Uplink::Turn::reserve(std::size_t size, transport::Traffic traffic) {
    if (outlet_ == nullptr) {
        nowhere_.resize(transport::max_frame_size);
        return nowhere_.data();
    }
    if (traffic == transport::Traffic::data && allowance_ <= 0) return nullptr;
    allowance_ -= static_cast<std::ptrdiff_t>(size);
    return outlet_->link->reserve(size, traffic);
}

void Uplink::Turn::commit() {
    if (outlet_ == nullptr) return;
    outlet_->link->commit();
    uplink_.sent_position_ = outlet_->link->position();
}

void Uplink::Turn::finish(bool is_done) {
    if (outlet_ == nullptr) return;
    if (!is_done && uplink_.place_ != Place::in_line) {
        uplink_.place_ = Place::in_line;
        outlet_->join_line(uplink_.own_qpn_);
    }
    uplink_.outputs_->flush(*outlet_);
}

}  // namespace softhca::device
