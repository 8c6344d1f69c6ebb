// What a QP counts, raises and says when something goes wrong.

#include "device/queues/explanation.hpp"
#include "device/queues/queue_pair.hpp"
#include "device/queues/retry_diagnosis.hpp"
#include "device/queues/translation.hpp"
#include "os/log.hpp"

namespace softhca::device {
namespace {

Counter counter_of(transport::Incident incident) {
    using enum transport::Incident;
    switch (incident) {
    case retransmission: return Counter::retransmitted_packets;
    case ack_timeout: return Counter::ack_timeouts;
    case sequence_nak: return Counter::sequence_naks_received;
    case rnr_nak: return Counter::rnr_naks_received;
    case duplicate_request: return Counter::duplicate_requests;
    case request_out_of_sequence: return Counter::out_of_sequence_requests;
    case congestion_mark: return Counter::congestion_marks;
    case notification_sent: return Counter::notifications_sent;
    case notification_received: return Counter::notifications_received;
    case wrong_qkey: return Counter::bad_qkey;
    case dropped_request: break;
    }
    return Counter::stray;
}

bool is_refusal(transport::Status status) {
    using enum transport::Status;
    return status == remote_access_error || status == remote_invalid_request ||
           status == remote_operation_error || status == rnr_retry_exceeded;
}

}  // namespace

void QueuePair::note(transport::Incident incident) {
    add(record_->counters, counter_of(incident));
    if (incident == transport::Incident::wrong_qkey) {
        os::note(
            os::text(label_, " drops a datagram whose Q_Key is not ", os::Hex{attributes_.qkey}));
    }
}

void QueuePair::fail(const transport::Failure& failure) {
    using transport::Status;
    set_state(failure.spares_receives ? IBV_QPS_SQE : IBV_QPS_ERR);
    const bool has_event = failure.event != transport::FailureEvent::none;
    const bool is_access = failure.event == transport::FailureEvent::access_violation;
    const bool is_responder = has_event || finished_.back().is_receive();
    add(record_->counters, is_responder ? Counter::responder_errors : Counter::requester_errors);
    if (failure.status == Status::retry_exceeded) add(record_->counters, Counter::retries_exceeded);
    if (failure.status == Status::rnr_retry_exceeded)
        add(record_->counters, Counter::rnr_retries_exceeded);

    // First, so that the reason is there for a program that the event wakes.
    try {
        explain(failure, is_responder);
    } catch (const std::bad_alloc&) {
        os::warn("softhca: a QP has failed, and there is no memory to say why");
    }
    if (has_event) events_.raise(is_access ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR);
}

void QueuePair::explain(const transport::Failure& failure, bool is_responder) {
    using transport::Status;
    std::string why = spell_out(failure);
    if (const std::string detail = memory_.take_explanation(); !detail.empty())
        why += ": " + detail;
    if (const auto srq = receives_.missing_srq())
        why += explain_missing_srq(engine_->membership(), *srq);
    const Membership& fabric = engine_->membership();
    if (failure.status == Status::retry_exceeded) {
        why = Silence{context_, fabric, *record_, *path_, is_established_}.explain(failure);
    } else if (!is_responder && is_refusal(failure.status)) {
        if (has_peer_in(fabric, *record_, uplink_->leads_to_port()))
            why = explain_refusal(fabric, *record_, why);
    } else if (is_responder && !is_datagram()) {
        fabric.refusals().post(number(), attributes_.remote_qp, why);
        if (attributes_.remote_qp == number() && !uplink_->leads_to_port())
            why += "; " + explain_own_number(*record_);
    }

    if (failure.event != transport::FailureEvent::none) {
        const bool is_access = failure.event == transport::FailureEvent::access_violation;
        last_failure_ = os::text(
            is_access ? "access violation by the peer: " : "invalid request from the peer: ", why);
    } else {
        last_failure_ =
            os::text(name_of(failure.status), ": ", why, " (wr_id ", finished_.back().id, ")");
    }
    os::warn(os::text(label_, ": ", last_failure_));
}

/// UD and UC get no error to say it with.
void QueuePair::explain_unreached_peer() {
    const std::uint32_t peer = uplink_->unreached_qpn();
    uplink_->forget_unreached_qpn();
    const Membership& fabric = engine_->membership();
    if ((!is_datagram() && shape_.type != IBV_QPT_UC) || !fabric.is_foreign(peer)) return;
    if (std::exchange(has_named_foreign_peer_, true)) return;
    os::warn(os::text(label_, ": its messages are lost: ", explain_foreign_number(fabric, peer)));
}

void QueuePair::break_down(std::string_view cause, std::optional<ibv_event_type> event) {
    if (state() == IBV_QPS_ERR) return;
    set_state(IBV_QPS_ERR);
    if (event) events_.raise(*event);
    last_failure_ = cause;
    os::warn(os::text(label_, " is in error: ", cause));
}

}  // namespace softhca::device
