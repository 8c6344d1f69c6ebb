// A QP's data path: work from the application, frames and time from the engine, and completions.
#include <algorithm>
#include <mutex>
#include <shared_mutex>

#include "device/address_handle.hpp"
#include "device/queue_pair.hpp"
#include "device/translation.hpp"
#include "os/log.hpp"

namespace softhca::device {

// Posting

int QueuePair::post_send(ibv_send_wr* list, ibv_send_wr** bad) {
    const std::shared_lock tables(context_.tables());
    std::unique_lock lock(lock_);
    int error = 0;
    while (list != nullptr && (error = enqueue(*list)) == 0) list = list->next;
    if (error != 0) *bad = list;
    if (uplink_ && !is_datagram()) uplink_->follow_thread();
    settle();
    lock.unlock();
    if (engine_ != nullptr) engine_->finish_posting();
    return error;
}

int QueuePair::post_receive(ibv_recv_wr* list, ibv_recv_wr** bad) {
    const std::shared_lock tables(context_.tables());
    const std::lock_guard lock(lock_);
    int error = 0;
    while (list != nullptr && (error = enqueue(*list)) == 0) list = list->next;
    if (error != 0) *bad = list;
    if (state() == IBV_QPS_ERR) settle();
    return error;
}

template <typename... Parts>
int QueuePair::refuse(int code, const Parts&... why) const {
    // Programs post until the queue is full on purpose.
    (code == ENOMEM ? os::note : os::warn)(os::text(label(), " refuses a request: ", why...));
    return code;
}

int QueuePair::enqueue(const ibv_send_wr& request) {
    const ibv_qp_cap& capacity = shape_.capacity;
    if (sends_.end() - origin_.sends_polled.load(std::memory_order_relaxed) >=
        capacity.max_send_wr) {
        return refuse(ENOMEM, "the send queue is full; a slot is freed by polling a completion");
    }
    if (static_cast<std::uint32_t>(request.num_sge) > capacity.max_send_sge) {
        return refuse(EINVAL, "num_sge is ", request.num_sge, ", and max_send_sge ",
                      capacity.max_send_sge);
    }
    transport::SendRequest send = send_request(request);
    send.signaled |= shape_.signals_all;
    if (is_datagram() && send.operation == transport::Operation::send) {
        if (const auto recipient = AddressHandle::recipient_of(request, *domain_, number()))
            send.detail = *recipient;
    }
    const auto ranges = ranges_of(request.sg_list, request.num_sge);
    if (send.is_inline && total_length(ranges) > capacity.max_inline_data) {
        return refuse(EINVAL, total_length(ranges), " bytes are inline, and max_inline_data is ",
                      capacity.max_inline_data);
    }
    sends_.post(send, ranges);
    return 0;
}

int QueuePair::enqueue(const ibv_recv_wr& request) {
    const ibv_qp_cap& capacity = shape_.capacity;
    if (receives_.size() >= capacity.max_recv_wr)
        return refuse(ENOMEM, "the receive queue is full");
    if (static_cast<std::uint32_t>(request.num_sge) > capacity.max_recv_sge) {
        return refuse(EINVAL, "num_sge is ", request.num_sge, ", and max_recv_sge ",
                      capacity.max_recv_sge);
    }
    receives_.post(request.wr_id, ranges_of(request.sg_list, request.num_sge));
    return 0;
}

std::span<const transport::Range> QueuePair::ranges_of(const ibv_sge* list, int count) {
    for (int i = 0; i < count; ++i)
        posted_ranges_[i] = {list[i].addr, list[i].length, list[i].lkey};
    return std::span(posted_ranges_).first(count);
}

// From the engine

std::size_t QueuePair::receive(std::span<const transport::Frame> frames) {
    const std::lock_guard lock(lock_);
    std::size_t strays = 0;
    for (const transport::Frame& frame : frames) {
        if (!accepts(frame)) {
            ++strays;
            continue;
        }
        if (!std::exchange(is_established_, true) && state() == IBV_QPS_RTR && !is_datagram()) {
            events_.raise(IBV_EVENT_COMM_EST);
        }
        endpoint_->receive(frame);
    }
    settle();
    return strays;
}

bool QueuePair::accepts(const transport::Frame& frame) const {
    constexpr std::uint16_t full_member = 0x8000;
    if (state() < IBV_QPS_RTR || state() == IBV_QPS_ERR ||
        frame.packet.service != attributes_.service ||
        (frame.packet.pkey | full_member) != transport::default_pkey) {
        return false;
    }
    if (!is_datagram()) return attributes_.route.is_reverse_of(frame.network);
    return frame.packet.destination_qp == transport::multicast_qp ||
           std::ranges::count(context_.adapter().gids, frame.network_header().destination) > 0;
}

void QueuePair::take_turn() {
    const std::lock_guard lock(lock_);
    uplink_->begin_turn();
    settle();
    uplink_->end_turn();
}

void QueuePair::tick(transport::Time asked) {
    const std::lock_guard lock(lock_);
    if (asked != next_tick_) return;
    next_tick_ = transport::never;
    if (is_datagram()) uplink_->lose_patience();
    if (uplink_->is_held_up()) endpoint_->extend_timeout();
    endpoint_->tick(transport::Time::clock::now());
    settle();
}

// From the transport

void QueuePair::complete(const transport::Completion& completion) {
    finished_.push_back(completion);
}

void QueuePair::fail(const transport::Failure& failure) {
    settings_.qp_state = failure.spares_receives ? IBV_QPS_SQE : IBV_QPS_ERR;
    std::string_view what = name_of(failure.status);
    if (failure.event != transport::FailureEvent::none) {
        const bool is_access = failure.event == transport::FailureEvent::access_violation;
        events_.raise(is_access ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR);
        what = is_access ? "access violation by the peer" : "invalid request from the peer";
    }
    const std::string detail = memory_.take_explanation();
    os::warn(
        os::text(label(), ": ", what, ": ", failure.reason, detail.empty() ? "" : ": ", detail));
}

// Whatever has happened, this follows

void QueuePair::settle() {
    flush();
    if (uplink_ && endpoint_->wants_to_transmit()) {
        transmit();
        flush();
    }
    if (!finished_.empty() && !publish() && state() != IBV_QPS_ERR) {
        settings_.qp_state = IBV_QPS_ERR;
        events_.raise(IBV_EVENT_QP_FATAL);
        flush();
        publish();
    }
    if (const transport::Time next = endpoint_->next_tick(); next < next_tick_) {
        engine_->schedule(number(), next_tick_ = next);
    }
}

void QueuePair::transmit() {
    const auto write = [&](transport::FrameSink& sink) { return endpoint_->transmit(sink); };
    if (!is_datagram()) return static_cast<void>(uplink_->transmit(write));

    do {
        if (const transport::Recipient* recipient = endpoint_->next_recipient()) {
            uplink_->aim_at(*recipient,
                            port_towards(context_.adapter(), recipient->header.destination));
        }
    } while (uplink_->transmit(write) && endpoint_->wants_to_transmit());
    if (endpoint_->wants_to_transmit() && next_tick_ == transport::never) {
        constexpr auto patience = std::chrono::milliseconds(100);
        engine_->schedule(number(), next_tick_ = transport::Time::clock::now() + patience);
    }
}

/// Completes the work that an error state leaves undone.
void QueuePair::flush() {
    if (state() == IBV_QPS_SQE) endpoint_->flush_sends();
    if (state() != IBV_QPS_ERR) return;
    endpoint_->flush();
    for (transport::Receive receive; receives_.claim(receive);) {
        complete({receive.id, transport::Status::flushed, transport::Operation::receive});
    }
}

/// Returns false if a CQ has overrun.
bool QueuePair::publish() {
    bool fitted = true;
    for (std::span<const transport::Completion> rest = finished_; !rest.empty();) {
        const bool is_receive = rest.front().is_receive();
        const std::size_t run =
            std::ranges::find(rest, !is_receive, &transport::Completion::is_receive) - rest.begin();
        fitted &= (is_receive ? receive_cq_ : send_cq_)->push(origin_, rest.first(run));
        rest = rest.subspan(run);
    }
    finished_.clear();
    return fitted;
}

}  // namespace softhca::device
