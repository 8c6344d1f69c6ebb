// A QP's data path: work from the application, frames and time from the engine, and completions.
#include <algorithm>
#include <mutex>
#include <shared_mutex>

#include "device/queues/address_handle.hpp"
#include "device/queues/queue_pair.hpp"
#include "device/queues/translation.hpp"
#include "os/log.hpp"
#include "os/race_detector.hpp"
#include "transport/design/design.hpp"

namespace softhca::device {

bool QueuePair::may_be_cold() {
    constexpr std::uint32_t most_in_cache = 16;
    return population.load(std::memory_order_relaxed) > most_in_cache;
}

// Among thousands of QPs each is cold when its turn comes. Its lines should then miss together, and
// not one after another: first its own, and then those that it points to.
void QueuePair::prefetch_self() const {
    transport::prefetch(this, reinterpret_cast<const char*>(&settings_.cur_qp_state) -
                                  reinterpret_cast<const char*>(this));
}

void QueuePair::prefetch_parts() const {
    constexpr std::size_t busy_bytes = 320;  // an endpoint keeps its large arrays last
    transport::prefetch(endpoint_.get(), busy_bytes);
    __builtin_prefetch(record_);
    sends_.prefetch_next();
    receives_.prefetch_next();
}

// Posting

int QueuePair::post_send(ibv_send_wr* list, ibv_send_wr** bad, Posting posting) {
    const bool is_cold = may_be_cold();
    if (is_cold) prefetch_self();
    std::shared_lock tables(context_.tables());
    if (tap_) drain_before_fault(tables);
    std::unique_lock lock(lock_);
    if (is_cold) prefetch_parts();
    if (tap_ && posting != Posting::window_call) check_call("ibv_post_send");
    const std::uint32_t mark = sends_.end();
    int error = 0;
    while (list != nullptr && (error = enqueue(*list, posting)) == 0) list = list->next;
    if (error != 0) {
        *bad = list;
        if (posting == Posting::whole_batch) sends_.take_back(mark);
    }
    os::race_detector::note_request();  // only now, since inline data has just been read
    if (uplink_ && !is_datagram()) uplink_->follow_thread();
    settle();
    lock.unlock();
    if (engine_ != nullptr) engine_->finish_sending(tables);
    return error;
}

int QueuePair::post_receive(ibv_recv_wr* list, ibv_recv_wr** bad) {
    const std::shared_lock tables(context_.tables());
    const std::lock_guard lock(lock_);
    if (tap_) check_call("ibv_post_recv");
    Receives* own = receives_.own();
    if (own == nullptr || state() == IBV_QPS_RESET) {
        *bad = list;
        return refuse(EINVAL,
                      own == nullptr ? "it has no receive queue of its own" : "it is in RESET");
    }
    const int error = own->post_list(list, bad, label_);
    os::race_detector::note_request();
    if (state() == IBV_QPS_ERR) settle();
    return error;
}

int QueuePair::enqueue(const ibv_send_wr& request, Posting posting) {
    const ibv_qp_cap& capacity = shape_.capacity;
    if (!send_cq_) return refuse(EINVAL, "it has no send queue");
    if (state() == IBV_QPS_RESET) return refuse(EINVAL, "it is in RESET");
    const std::uint32_t used = sends_.end() - origin_.sends_polled.load(std::memory_order_relaxed);
    if (used >= capacity.max_send_wr) {
        return refuse(ENOMEM, "the send queue is full; a slot is freed by polling a completion");
    }
    transport::SendRequest& send = sends_.draft();
    translate(request, send);
    const int count = is_local(send.operation) ? 0 : request.num_sge;
    const bool is_joined = posting == Posting::whole_batch && send.is_inline;  // into one entry
    if (static_cast<std::uint32_t>(count) > capacity.max_send_sge && !is_joined) {
        return refuse(EINVAL, "num_sge is ", count, ", and max_send_sge ", capacity.max_send_sge);
    }
    const RangesOf ranges(request.sg_list, count);
    if (send.is_inline && transport::total_length(ranges) > capacity.max_inline_data) {
        return refuse(EINVAL, transport::total_length(ranges),
                      " bytes are inline, and max_inline_data is ", capacity.max_inline_data);
    }

    send.signaled |= shape_.signals_all;
    if (posting == Posting::window_call) {
        std::get<transport::WindowBinding>(send.detail).is_posted = false;
    } else if (is_datagram() && send.operation == transport::Operation::send) {
        const auto recipient = AddressHandle::recipient_of(request, *domain_, number());
        if (recipient) send.detail = *recipient;
    }
    sends_.post_draft(ranges);
    return 0;
}

// From the engine

std::size_t QueuePair::receive(std::span<const transport::Frame> frames) try {
    const bool is_cold = may_be_cold();
    if (is_cold) prefetch_self();
    const std::lock_guard lock(lock_);
    if (is_cold) prefetch_parts();
    const std::size_t strays = tap_ ? receive_tapped(frames) : deliver(frames);
    settle();
    return strays;
} catch (const std::bad_alloc&) {
    // The frames before the one that failed still need their answers and completions.
    const std::lock_guard lock(lock_);
    settle();
    throw;
}

std::size_t QueuePair::deliver(std::span<const transport::Frame> frames) {
    std::size_t strays = 0;
    std::size_t bytes = 0;
    for (const transport::Frame& frame : frames) {
        bytes += frame.bytes().size();
        if (!accepts(frame)) {
            ++strays;
            continue;
        }
        if (!std::exchange(is_established_, true) && state() == IBV_QPS_RTR && !is_datagram()) {
            events_.raise(IBV_EVENT_COMM_EST);
        }
        endpoint_->receive(frame);
    }
    record_->counters[Counter::received_packets] += frames.size();
    record_->counters[Counter::received_bytes] += bytes;
    if (frames.front().packet.destination_qp == transport::multicast_qp) {
        record_->counters[Counter::received_multicast] += frames.size();
    }
    if (shape_.type == IBV_QPT_UC) [[unlikely]] {  // whose refusals end in no failure to explain
        if (const std::string why = memory_.take_explanation(); !why.empty())
            os::note(os::text(label_, " drops a write: ", why));
    }
    return strays;
}

bool QueuePair::accepts(const transport::Frame& frame) {
    if (state() < IBV_QPS_RTR || state() == IBV_QPS_ERR) return false;
    if (frame.packet.service != attributes_.service &&
        (frame.packet.service != transport::Service::cnp || !heeds_notifications())) {
        return false;
    }
    if (!transport::pkeys_match(frame.packet.pkey, attributes_.pkey)) {
        add(record_->counters, Counter::bad_pkey);
        return false;
    }
    return is_datagram() ? is_addressed_here(context_, frame.network_header())
                         : attributes_.route.is_reverse_of(frame.network);
}

bool QueuePair::heeds_notifications() const {
    return attributes_.design != nullptr && attributes_.design->congestion != nullptr;
}

void QueuePair::take_turn() {
    lock_.let_waiters_pass();  // while a peer keeps reading, one turn follows another
    const std::lock_guard lock(lock_);
    uplink_->begin_turn();
    settle();
    uplink_->end_turn();
}

void QueuePair::prepare_tick(transport::Time asked) {
    const std::lock_guard lock(lock_);
    if (asked == next_tick_) endpoint_->allow_for(link_backlog());
}

void QueuePair::tick(transport::Time asked) {
    const std::lock_guard lock(lock_);
    if (asked == next_tick_) {
        next_tick_ = transport::never;
    } else if (asked != transport::before_long) {
        return;
    } else if (!is_in_round_) {
        engine_->include_in_round(number(), false);  // it was settle_later() that asked
    }
    if (is_datagram()) uplink_->lose_patience();
    const transport::Time now = transport::Time::clock::now();
    // If we are late, the delayed frames that were due before a time-out still come before it.
    if (tap_ && endpoint_->next_tick() <= now) settle();
    endpoint_->allow_for(link_backlog());
    endpoint_->tick(now);
    settle();
}

// From the transport

bool QueuePair::select_srq(std::uint32_t number) {
    if (shape_.xrc_domain == nullptr) return false;
    const SharedReceiveQueue* srq = receives_.select(number);
    const ProtectionDomain* domain = srq != nullptr ? &srq->domain() : nullptr;
    memory_.set_domains(domain, domain);
    memory_.set_keys((domain != nullptr ? domain->context() : context_).keys());
    return srq != nullptr;
}

bool QueuePair::claim_receive(transport::Receive& receive) {
    if (!receives_are_hidden_ && receives_.claim(receive)) return true;
    add(record_->counters, Counter::out_of_buffer);
    return false;
}

inline transport::Completion& QueuePair::add_finished() try {
    return finished_.emplace_back();
} catch (const std::bad_alloc&) {
    publish();  // if the CQ has overrun, the next publish() will find that too
    return finished_.emplace_back();
}

void QueuePair::complete(const transport::Completion& completion) {
    // Field by field: a copy of the whole would load in wide pieces what the caller has just stored
    // in narrow ones, and stall.
    const auto& [id, status, operation, extra, solicited, length, immediate, sends_finished,
                 source_qp, xrc_srq, grh, level, source_lid, lid] = completion;
    const std::uint16_t path_bits = lid != 0 ? context_.port().end_port().path_bits(lid) : 0;
    add_finished() = {id,     status,    operation,      extra,     solicited,
                      length, immediate, sends_finished, source_qp, receives_.claimed_from(),
                      grh,    level,     source_lid,     path_bits};
}

// Whatever has happened, this follows

void QueuePair::settle() try {
    if (tap_) tend_tap();
    if (has_failed()) flush();
    if (uplink_ && endpoint_->wants_to_transmit()) {
        transmit();
        if (has_failed()) flush();
    }
    if (uplink_ && uplink_->unreached_qpn() != Uplink::nobody) explain_unreached_peer();
    if (!finished_.empty() && !publish() && state() != IBV_QPS_ERR) {
        break_down("its CQ has overrun", IBV_EVENT_QP_FATAL);
        flush();
        publish();
    }
    if (state() > IBV_QPS_RTS) announce_quiet();
    ask_for_tick(endpoint_->next_tick());
} catch (const std::exception& error) {
    settle_later(error);
}

void QueuePair::settle_later(const std::exception& error) {
    os::warn_of("softhca: a QP's work is delayed: ", error);
    is_in_round_ = false;  // the transport must still ask for a round of its own
    if (engine_ != nullptr) engine_->include_in_round(number(), true);
}

void QueuePair::ask_for_tick(transport::Time when) {
    const bool can_wait = when == transport::before_long;
    if (std::exchange(is_in_round_, can_wait) != can_wait) {
        engine_->include_in_round(number(), can_wait);
    }
    if (can_wait || when >= next_tick_) return;
    engine_->schedule(number(), when);
    next_tick_ = when;
}

void QueuePair::transmit() {
    const auto write = [&](transport::FrameSink& sink) {
        return tap_ ? transmit_tapped(sink) : endpoint_->transmit(sink);
    };
    if (!is_datagram()) {
        const bool is_done = uplink_->transmit(write);
        return uplink_->set_answer_waiting((!is_done || tap_) && has_waiting_answer());
    }

    do {
        if (const transport::Recipient* recipient = endpoint_->next_recipient()) aim_at(*recipient);
    } while (uplink_->transmit(write) && endpoint_->wants_to_transmit() &&
             !(tap_ && is_held_back()));
    if (endpoint_->wants_to_transmit() && next_tick_ == transport::never) {
        constexpr auto patience = std::chrono::milliseconds(100);
        const transport::Time when = transport::Time::clock::now() + patience;
        engine_->schedule(number(), when);
        next_tick_ = when;
    }
}

void QueuePair::aim_at(const transport::Recipient& recipient) {
    if (!is_routed(context_, recipient.header, recipient.qp))
        return uplink_->aim_at({.qp = Uplink::nobody}, 0);
    uplink_->aim_at(recipient, port_towards(context_.adapter(), recipient.header.destination));
}

/// Completes the work that an error state leaves undone.
void QueuePair::flush() {
    if (state() == IBV_QPS_SQE) endpoint_->flush_sends();
    if (state() != IBV_QPS_ERR) return;
    endpoint_->flush();
    Receives* own = receives_.own();
    for (transport::Receive receive; own != nullptr && own->claim(receive);) {
        complete({receive.id, transport::Status::flushed, transport::Operation::receive});
    }
}

/// Raises the events that say that all work of some kind has completed.
void QueuePair::announce_quiet() {
    if (state() == IBV_QPS_SQD && settings_.sq_draining != 0 && endpoint_->is_drained()) {
        settings_.sq_draining = 0;
        if (settings_.en_sqd_async_notify != 0) events_.raise(IBV_EVENT_SQ_DRAINED);
    }
    if (state() == IBV_QPS_ERR && receives_.is_shared() && !std::exchange(has_left_srq_, true)) {
        events_.raise(IBV_EVENT_QP_LAST_WQE_REACHED);
    }
}

/// Returns false if a CQ has overrun.
bool QueuePair::publish() {
    bool fitted = true;
    for (std::span<const transport::Completion> rest(finished_.data(), finished_.size());
         !rest.empty();) {
        CompletionQueue* queue = queue_for(rest.front());
        std::size_t run = 1;
        while (run < rest.size() && queue_for(rest[run]) == queue) ++run;
        if (queue != nullptr) fitted &= queue->push(origin_, rest.first(run));
        rest = rest.subspan(run);
    }
    finished_.clear();
    return fitted;
}

CompletionQueue* QueuePair::queue_for(const transport::Completion& completion) const {
    return completion.is_receive() ? receives_.cq_for(completion.xrc_srq) : send_cq_.get();
}

}  // namespace softhca::device
