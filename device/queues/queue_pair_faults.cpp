// A QP under faults or a capture: its frames then go through a Tap.

#include <algorithm>
#include <mutex>

#include "device/queues/frame_interceptor.hpp"
#include "device/queues/path.hpp"
#include "device/queues/queue_pair.hpp"

namespace softhca::device {

using transport::Time;

namespace {

QpType fault_type_of(ibv_qp_type type) {
    switch (type) {
    case IBV_QPT_RC: return QpType::rc;
    case IBV_QPT_UC: return QpType::uc;
    case IBV_QPT_UD: return QpType::ud;
    default: return QpType::xrc;
    }
}

}  // namespace

void QueuePair::review(std::span<const Rule> blows) {
    const std::lock_guard lock(lock_);
    if (context_.adapter().is_infiniband()) follow_port();
    fit_tap();
    if (context_.is_dead()) break_down("the device has failed", std::nullopt);
    for (const Rule& blow : blows) {
        const bool is_connected = state() >= IBV_QPS_RTR;
        if (tap_ && is_connected && blow.selects(tap_->subject()) &&
            blow.selects_peer(record_->peer_address) && blow.fault.kind != Fault::Kind::fatal) {
            add(record_->counters, Counter::injected_faults);
            if (state() != IBV_QPS_ERR) blow.log_strike();
            suffer(blow.fault, Direction::out);
        }
    }
    settle();
}

void QueuePair::fit_tap() {
    Attachment& attachment = context_.attachment();
    const bool has_faults = !attachment.faults().rules().empty();
    if (has_faults) engine_->expect_loss();
    if (has_faults || attachment.capture() != nullptr) {
        if (!tap_) {
            tap_ = std::make_unique<Tap>(context_, *engine_, *record_, fault_type_of(shape_.type),
                                         *uplink_);
        }
    } else if (tap_ && std::min(tap_->next_due(Direction::out), tap_->next_due(Direction::in)) ==
                           transport::never) {
        tap_.reset();
    }
    uplink_->count_in(tap_ ? nullptr : &record_->counters);
}

void QueuePair::check_call(std::string_view verb) {
    tap_->check_call(verb);
}

void QueuePair::suffer(const Fault& fault, Direction direction) {
    if (state() == IBV_QPS_ERR) return;
    const std::string cause = "fault: " + fault.text;
    if (fault.kind == Fault::Kind::cq_overrun) {
        const bool is_inward = direction == Direction::in || !send_cq_;
        CompletionQueue* queue =
            is_inward && shape_.receive_cq != nullptr ? shape_.receive_cq : send_cq_.get();
        if (queue != nullptr) queue->overrun(cause);
    }
    break_down(cause, IBV_EVENT_QP_FATAL);
}

std::size_t QueuePair::receive_tapped(std::span<const transport::Frame> frames) {
    std::size_t strays = 0;
    for (const transport::Frame& frame : frames) {
        const Tap::Admission admission = tap_->admit(frame);
        receives_are_hidden_ = admission.finds_no_receive;
        for (unsigned i = 0; i < admission.copies; ++i) strays += deliver({&frame, 1});
        receives_are_hidden_ = false;
        heed_tap();
    }
    return std::min(strays, frames.size());
}

bool QueuePair::transmit_tapped(transport::FrameSink& link) {
    const bool is_done = tap_->transmit(*endpoint_, link);
    heed_tap();
    return is_done;
}

/// A request may set off a fault that flushes the QP, and what has arrived counts before that.
void QueuePair::drain_before_fault(std::shared_lock<os::ReadMostlyLock>& tables) {
    const auto can_flush = [](const Rule& rule) {
        using Kind = Fault::Kind;
        const Kind kind = rule.fault.kind;
        return kind == Kind::qp_error || kind == Kind::cq_overrun || kind == Kind::fatal ||
               kind == Kind::remove;
    };
    if (std::ranges::any_of(context_.attachment().faults().rules(), can_flush))
        engine_->receive_arrivals(tables);
}

void QueuePair::tend_tap() {
    const Time now = Time::clock::now();
    transport::Frame frame;
    for (; const Tap::Buffer* bytes = tap_->due(Direction::in, now);
         tap_->drop_due(Direction::in)) {
        if (parse_frame(*bytes, frame) == transport::Verdict::sound) deliver({&frame, 1});
    }
    send_late_frames(now);
    uplink_->set_answer_waiting(has_waiting_answer());
    heed_tap();
}

void QueuePair::send_late_frames(Time now) {
    transport::Frame frame;
    for (bool has_room = true; has_room && tap_->due(Direction::out, now) != nullptr;) {
        if (is_datagram()) {
            parse_frame(*tap_->due(Direction::out, now), frame);  // its headers, even if corrupt
            aim_at({frame.network_header(), frame.packet.destination_qp});
        }
        has_room = uplink_->transmit([&](transport::FrameSink& link) {
            while (const Tap::Buffer* bytes = tap_->due(Direction::out, now)) {
                if (!copy_to(link, *bytes)) return false;
                tap_->drop_due(Direction::out);
                if (is_datagram()) break;
            }
            return true;
        });
    }
}

bool QueuePair::is_held_back() const {
    return tap_->next_room() != transport::never;
}

bool QueuePair::has_waiting_answer() const {
    return endpoint_->has_answer_to_send() || (tap_ && tap_->has_answer_in_port());
}

transport::LinkBacklog& QueuePair::link_backlog() {
    if (tap_) return *tap_;
    return *uplink_;
}

void QueuePair::heed_tap() {
    if (const std::optional<Tap::Blow> blow = tap_->take_blow())
        suffer(blow->fault, blow->direction);
    // Frames that wait for room need no tick: the link gives the QP its turn.
    const Time due =
        std::min({tap_->next_due(Direction::in), tap_->next_answer_leaving(),
                  uplink_->is_waiting() ? transport::never : tap_->next_due(Direction::out)});
    const Time next = endpoint_->wants_to_transmit() ? std::min(due, tap_->next_room()) : due;
    if (next < next_tick_) engine_->schedule(number(), next_tick_ = next);
}

}  // namespace softhca::device
