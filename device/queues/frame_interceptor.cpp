#include "device/queues/frame_interceptor.hpp"

#include <algorithm>

#include "transport/rc/syndrome.hpp"

namespace softhca::device {

using fabric::Direction;
using fabric::Fault;
using transport::Frame;
using transport::Time;

namespace {

std::string_view comment_on(fabric::Outage outage) {
    switch (outage) {
    case fabric::Outage::none: break;
    case fabric::Outage::failure: return "fault: the sender or receiver has failed";
    case fabric::Outage::port_down: return "fault: port-down";
    case fabric::Outage::address_change: return "fault: address-change";
    }
    return {};
}

fabric::QpType fault_type_of(ibv_qp_type type) {
    switch (type) {
    case IBV_QPT_RC: return fabric::QpType::rc;
    case IBV_QPT_UC: return fabric::QpType::uc;
    case IBV_QPT_UD: return fabric::QpType::ud;
    default: return fabric::QpType::xrc;
    }
}

/// See ActivityRecord::retry_time.
transport::Duration retry_time_of(const transport::Attributes& qp) {
    if (!is_reliable(qp.service) || qp.timeout == 0) return {};
    return transport::retry_time(qp.timeout, qp.retry_count);
}

}  // namespace

FrameInterceptor::FrameInterceptor(Engine& engine, QpTransport& qp, QpTx& tx)
    : engine_(engine),
      qp_(qp),
      tx_(tx),
      injector_({&context_.device().adapter, context_.name(), record_.qpn, record_.index,
                 fault_type_of(record_.type)}) {
    note_modify(IBV_QP_SQ_PSN);
}

void FrameInterceptor::note_modify(int mask) {
    if ((mask & (IBV_QP_SQ_PSN | IBV_QP_RQ_PSN)) != 0) {
        injector_.set_first_psn(Direction::out, transport::Psn(record_.first_send_psn));
        injector_.set_first_psn(Direction::in, transport::Psn(record_.first_receive_psn));
    }
    injector_.set_retry_time(retry_time_of(qp_.machine().attributes()));
    if (qp_.state() != IBV_QPS_RESET) return;
    is_losing_requests_ = false;
    incoming_ = outgoing_ = {};
    is_throttling_ = is_backlogged_ = false;
    frames_leave_port_ = answers_leave_port_ = transport::at_once;
    last_sender_.reset();
}

// Faults on calls and on the QP

void FrameInterceptor::check_call(std::string_view verb) try {
    apply_to_call(faults_.rules(), verb, injector_.target(), engine_.now(),
                  [this](const fabric::Rule& rule) { return injector_.count_match(rule); });
} catch (const os::Error&) {
    add(record_.counters, fabric::Counter::injected_faults);
    throw;
}

void FrameInterceptor::inject_if_selected(const fabric::Rule& rule) {
    if (rule.fault.kind == Fault::Kind::fatal || qp_.state() < IBV_QPS_RTR) return;
    if (!rule.selects(injector_.target()) || !rule.selects_peer(record_.peer_address)) return;
    add(record_.counters, fabric::Counter::injected_faults);
    if (qp_.state() != IBV_QPS_ERR) rule.log_hit();
    inject(rule.fault, Direction::out);
}

void FrameInterceptor::trigger(const fabric::Rule& rule, Direction direction) {
    const Fault::Kind kind = rule.fault.kind;
    if (kind == Fault::Kind::request_timeout) return inject(rule.fault, direction);
    if (rule.fault.affects_qps()) {
        triggered_ = {rule.fault, direction};
        return;
    }
    const PortState& port = context_.port();
    if (kind == Fault::Kind::port_up ? !port.condition().is_port_down : !port.trigger_fault())
        return;
    faults_.trigger(rule, context_.name(), engine_.now());
    engine_.request_config_update();
}

void FrameInterceptor::inject_triggered() {
    if (const auto fault = std::exchange(triggered_, std::nullopt))
        inject(fault->first, fault->second);
}

void FrameInterceptor::inject(const Fault& fault, Direction direction) {
    if (qp_.state() == IBV_QPS_ERR) return;
    if (fault.kind == Fault::Kind::request_timeout) {
        is_losing_requests_ = true;
        return;
    }
    const std::string cause = "fault: " + fault.text;
    const QpInitAttr& queues = qp_.init_attr();
    // An incoming frame overruns the receive CQ, if the QP has one.
    CompletionQueue* cq = direction == Direction::in && queues.receive_cq != nullptr
                              ? queues.receive_cq
                              : queues.send_cq;
    if (fault.kind == Fault::Kind::cq_overrun && cq != nullptr) cq->overrun(cause);
    qp_.enter_error(cause, IBV_EVENT_QP_FATAL);
}

// Outgoing frames

bool FrameInterceptor::transmit(transport::FrameSink& link) {
    link_ = &link;
    is_throttling_ = false;
    const bool is_done = qp_.endpoint().transmit(*this);
    if (is_done) is_backlogged_ = false;
    is_backlogged_ |= is_throttling_;
    inject_triggered();
    return is_done || is_throttling_;
}

std::uint8_t* FrameInterceptor::reserve(std::size_t size, transport::Traffic traffic) {
    is_throttling_ = traffic == transport::Traffic::data && engine_.now() < resume_at_;
    if (is_throttling_ || link_->reserve(size, traffic) == nullptr) return nullptr;
    traffic_ = traffic;
    frame_.resize(size);
    return frame_.data();
}

void FrameInterceptor::commit() {
    Frame frame;
    parse_frame(frame_, frame);
    const Time now = engine_.now();
    const transport::Duration late =
        is_backlogged_ ? std::clamp(now - resume_at_, {}, max_lag) : transport::Duration{};
    const fabric::FaultActions actions =
        injector_.apply(faults_.rules(), Direction::out, frame, frame_,
                        ends_of(context_, frame.network_header()).destination, now, late);
    const unsigned copies = admit(Direction::out, frame, actions);
    if (actions.holds_sender_until) {
        frames_leave_port_ = *actions.holds_sender_until;
        if (transport::opcodes::responses.contains(frame.packet.opcode))
            answers_leave_port_ = frames_leave_port_;
        if (traffic_ == transport::Traffic::data) resume_at_ = frames_leave_port_ - max_lead;
    }
    // The adapter has sent one frame, even if the network drops or duplicates it.
    ++record_.counters[fabric::Counter::sent_packets];
    record_.counters[fabric::Counter::sent_bytes] += frame_.size();
    if (frame.packet.destination_qp == transport::multicast_qp)
        ++record_.counters[fabric::Counter::sent_multicast];
    for (unsigned i = 0; i < copies; ++i) {
        if (!copy_to(*link_, frame_, traffic_)) outgoing_.hold(frame_, now);
    }
}

void FrameInterceptor::send_due_frames(Time now) {
    const bool is_datagram = qp_.machine().is_datagram();
    for (bool has_room = true; has_room && outgoing_.due(now) != nullptr;) {
        if (is_datagram) {
            Frame frame;
            parse_frame(*outgoing_.due(now), frame);  // gives the headers even of a corrupt frame
            route_datagrams(context_, tx_, {frame.network_header(), frame.packet.destination_qp});
        }
        has_room = tx_.transmit([&](transport::FrameSink& link) {
            while (const Buffer* bytes = outgoing_.due(now)) {
                if (!copy_to(link, *bytes)) return false;
                outgoing_.pop();
                if (is_datagram) break;  // the next may have another destination
            }
            return true;
        });
    }
}

void FrameInterceptor::release_sent_frames() {
    for (Time before = transport::at_once; before != outgoing_.next_due();) {
        before = outgoing_.next_due();
        tx_.begin_turn();
        send_due_frames(transport::never);
    }
}

bool FrameInterceptor::drops_every_ack() const {
    const Time now = engine_.now();
    return std::ranges::any_of(faults_.rules(), [&](const fabric::Rule& rule) {
        const Fault& fault = rule.fault;
        constexpr std::uint32_t ack = 1U << static_cast<unsigned>(transport::Opcode::acknowledge);
        return fabric::FaultActions{{&rule}}.is_dropped() && !fault.trigger.is_selective() &&
               !fault.trigger.count && fault.selector.direction != Direction::in &&
               (fault.selector.opcodes.value_or(ack) & ack) != 0 && rule.is_in_force(now) &&
               rule.selects(injector_.target()) && rule.selects_peer(record_.peer_address);
    });
}

// The port

void FrameInterceptor::mark_sent_frames() {
    tx_.mark_sent_frames();
    marked_frames_leave_port_ =
        is_in_port(frames_leave_port_) ? std::optional(frames_leave_port_) : std::nullopt;
    marked_frames_reach_link_ = outgoing_.last_due();
}

bool FrameInterceptor::delays_answer() {
    // The link can tell whether a frame is unread only if it had that frame when we marked it.
    if (outgoing_.next_due() > marked_frames_reach_link_) {
        marked_frames_reach_link_ = transport::never;
        tx_.mark_sent_frames();
    }
    if (!marked_frames_leave_port_) return tx_.delays_answer();
    if (!is_in_port(*marked_frames_leave_port_)) {
        marked_frames_leave_port_.reset();
        tx_.mark_sent_frames();
    }
    return true;  // also just after they have left, so that the time-out counts from then
}

bool FrameInterceptor::is_in_port(Time departure) const {
    // The first test spares a read of the clock when there is no rate fault.
    return departure != transport::at_once &&
           std::min(engine_.now(), outgoing_.next_due()) <= departure;
}

// Incoming frames

std::size_t FrameInterceptor::deliver(std::span<const Frame> frames) {
    std::size_t strays = 0;
    for (const Frame& frame : frames) {
        frame_.assign(frame.bytes().begin(), frame.bytes().end());
        transport::restore_icrc(frame_, frame.network.size());
        const fabric::FaultActions actions =
            injector_.apply(faults_.rules(), Direction::in, frame, frame_,
                            ends_of(context_, frame.network_header()).source, engine_.now());
        const unsigned copies = admit(Direction::in, frame, actions);
        const bool is_hit_by_rnr = actions.has(Fault::Kind::rnr);
        if (is_hit_by_rnr) ++record_.frames_hit_by_rnr;
        qp_.hide_receives(is_hit_by_rnr);
        for (unsigned i = 0; i < copies; ++i) strays += qp_.deliver({&frame, 1});
        qp_.hide_receives(false);
        inject_triggered();
    }
    return std::min(strays, frames.size());
}

bool FrameInterceptor::was_captured_by_sender(const Frame& frame) {
    const std::uint32_t qpn =
        qp_.machine().is_datagram() ? frame.packet.source_qp : record_.peer_qpn;
    if (!last_sender_ || last_sender_->first != qpn) {
        const std::optional<fabric::ProcessRecord> sender = engine_.membership().process_of(qpn);
        // Beyond a port, the number may by chance be that of a QP in this fabric.
        const auto is_source = [&](const fabric::PortRecord& port) {
            return frame.is_from(port.address);
        };
        last_sender_ = {qpn,
                        sender && sender->capture == capture_->identity() &&
                            (!context_.adapter().is_beyond_port(frame.network_header().source) ||
                             std::ranges::any_of(sender->ports, is_source))};
    }
    return last_sender_->second;
}

// Both directions

unsigned FrameInterceptor::admit(Direction direction, const Frame& frame,
                                 const fabric::FaultActions& actions) {
    for (const fabric::Rule* rule : actions.rules) {
        if (!rule->fault.affects_frames()) trigger(*rule, direction);
    }
    const fabric::Outage outage = outage_for(direction, frame);
    const bool is_cut_off = outage != fabric::Outage::none;
    if (is_cut_off) {
        record_.outage = outage;
        record_.received_before_outage = record_.counters[fabric::Counter::received_packets];
        ++record_.frames_lost_to_outages;
    }
    const bool is_lost_request = is_losing_requests_ && direction == Direction::out &&
                                 !transport::opcodes::responses.contains(frame.packet.opcode);
    const bool is_hit = actions.is_hit() || is_cut_off || is_lost_request;
    if (is_hit) add(record_.counters, fabric::Counter::injected_faults);

    if (capture_ != nullptr &&
        (direction == Direction::out || is_hit || !was_captured_by_sender(frame))) {
        std::string comment = actions.comment();
        if (comment.empty())
            comment = is_lost_request ? "fault: request-timeout" : comment_on(outage);
        for (unsigned i = 0; i < actions.copies(); ++i)
            capture_->record(context_.adapter(), direction, frame_, comment);
    }
    if (is_cut_off || is_lost_request || actions.is_dropped()) return 0;
    if (direction == Direction::out) return outgoing_.admit(actions, frame_);
    if (!actions.has(Fault::Kind::corrupt)) return incoming_.admit(actions, frame_);
    add(record_.counters, fabric::Counter::bad_icrc);
    return 0;
}

fabric::Outage FrameInterceptor::outage_for(Direction direction, const Frame& frame) const {
    const PortState& port = context_.port();
    if (triggered_ || port.is_fault_pending() || context_.is_dead()) return fabric::Outage::failure;
    if (port.condition().is_port_down) return fabric::Outage::port_down;
    const transport::NetworkHeader header = frame.network_header();
    const transport::IpAddress& own =
        direction == Direction::out ? header.source : header.destination;
    const bool has_moved = port.condition().address && own == context_.device().adapter.gids[1];
    return has_moved ? fabric::Outage::address_change : fabric::Outage::none;
}

void FrameInterceptor::release_due_frames() {
    const Time now = engine_.now();
    for (Frame frame; const Buffer* bytes = incoming_.due(now); incoming_.pop()) {
        if (parse_frame(*bytes, frame) == transport::ParseResult::valid) qp_.deliver({&frame, 1});
    }
    send_due_frames(now);
    tx_.set_response_blocked(has_answer_waiting());
    inject_triggered();
}

Time FrameInterceptor::next_tick() const {
    // Frames that wait for room in the link need no tick, since the link gives the QP its turn.
    Time next =
        std::min(incoming_.next_due(), tx_.is_waiting() ? transport::never : outgoing_.next_due());
    if (answers_leave_port_ != transport::at_once && engine_.now() <= answers_leave_port_)
        next = std::min(next, answers_leave_port_);
    return is_throttling_ && qp_.endpoint().wants_to_transmit() ? std::min(next, resume_at_) : next;
}

}  // namespace softhca::device
