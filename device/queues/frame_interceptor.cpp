#include "device/queues/frame_interceptor.hpp"

#include <algorithm>

#include "device/queues/path.hpp"
#include "transport/wire/ecn.hpp"

namespace softhca::device {

using transport::Frame;
using transport::Time;

namespace {

std::string_view comment_on(Outage outage) {
    switch (outage) {
    case Outage::none: break;
    case Outage::failure: return "fault: the sender or receiver has failed";
    case Outage::port_down: return "fault: port-down";
    case Outage::address_change: return "fault: address-change";
    }
    return {};
}

}  // namespace

Tap::Tap(Context& context, Engine& engine, QpRecord& record, QpType type,
         transport::LinkBacklog& link_backlog)
    : context_(context),
      engine_(engine),
      record_(record),
      faults_(context.attachment().faults()),
      capture_(context.attachment().capture()),
      judge_({&context.device().adapter, context.name(), record.qpn, record.index, type}),
      link_backlog_(link_backlog) {
    set_first_psns(transport::Psn(record.first_send_psn), transport::Psn(record.first_receive_psn));
}

void Tap::set_first_psns(transport::Psn sent, transport::Psn received) {
    judge_.set_first_psn(Direction::out, sent);
    judge_.set_first_psn(Direction::in, received);
}

void Tap::check_call(std::string_view verb) try {
    fail_call(faults_.rules(), verb, subject(),
              [this](const Rule& rule) { return judge_.count_match(rule); });
} catch (const os::Error&) {
    add(record_.counters, Counter::injected_faults);
    throw;
}

// Outward

bool Tap::transmit(transport::Endpoint& endpoint, transport::FrameSink& link) {
    link_ = &link;
    is_holding_back_ = false;
    const bool is_done = endpoint.transmit(*this);
    if (is_done) is_backlogged_ = false;
    is_backlogged_ |= is_holding_back_;
    return is_done || is_holding_back_;
}

std::uint8_t* Tap::reserve(std::size_t size, transport::Traffic traffic) {
    is_holding_back_ = traffic == transport::Traffic::data && Time::clock::now() < resume_at_;
    if (is_holding_back_ || link_->reserve(size, traffic) == nullptr) return nullptr;
    traffic_ = traffic;
    frame_.resize(size);
    return frame_.data();
}

void Tap::commit() {
    Frame frame;
    parse_frame(frame_, frame);
    const Time now = Time::clock::now();
    const transport::Duration late =
        is_backlogged_ ? std::clamp(now - resume_at_, {}, most_made_up) : transport::Duration{};
    const Fate fate =
        judge_.judge(faults_.rules(), Direction::out, frame,
                     ends_of(context_, frame.network_header()).destination, now, late);
    const unsigned copies = pass(Direction::out, frame, fate, now);
    if (fate.holds_sender_until) {
        frames_leave_port_ = *fate.holds_sender_until;
        if (transport::opcodes::responses.contains(frame.packet.opcode))
            answers_leave_port_ = frames_leave_port_;
        if (traffic_ == transport::Traffic::data) resume_at_ = frames_leave_port_ - head_start;
    }
    // The adapter has sent one frame, whatever the network makes of it.
    ++record_.counters[Counter::sent_packets];
    record_.counters[Counter::sent_bytes] += frame_.size();
    if (frame.packet.destination_qp == transport::multicast_qp)
        ++record_.counters[Counter::sent_multicast];
    for (unsigned i = 0; i < copies; ++i) {
        if (!copy_to(*link_, frame_, traffic_)) line(Direction::out).emplace(now, frame_);
    }
}

bool Tap::loses_every_ack() const {
    return std::ranges::any_of(faults_.rules(), [&](const Rule& rule) {
        const Fault& fault = rule.fault;
        constexpr std::uint32_t ack = 1U << static_cast<unsigned>(transport::Opcode::acknowledge);
        return Fate{{&rule}}.is_lost() && !fault.trigger.picks() && !fault.trigger.count &&
               fault.selector.direction != Direction::in &&
               (fault.selector.opcodes.value_or(ack) & ack) != 0 &&
               rule.is_in_force(Time::clock::now()) && rule.selects(subject()) &&
               rule.selects_peer(record_.peer_address);
    });
}

void Tap::mark_sent_frames() {
    link_backlog_.mark_sent_frames();
    marked_frames_leave_port_ =
        is_in_port(frames_leave_port_) ? std::optional(frames_leave_port_) : std::nullopt;
    const Line& kept = line(Direction::out);
    marked_frames_reach_link_ = kept.empty() ? transport::never : kept.rbegin()->first;
}

bool Tap::delays_answer() {
    // The link can tell whether a frame is unread only if it had that frame when we marked it.
    if (next_due(Direction::out) > marked_frames_reach_link_) {
        marked_frames_reach_link_ = transport::never;
        link_backlog_.mark_sent_frames();
    }
    if (!marked_frames_leave_port_) return link_backlog_.delays_answer();
    if (!is_in_port(*marked_frames_leave_port_)) {
        marked_frames_leave_port_.reset();
        link_backlog_.mark_sent_frames();
    }
    return true;  // also just after they have left, so that the time-out counts from then
}

Time Tap::next_answer_leaving() const {
    if (answers_leave_port_ == transport::at_once) return transport::never;
    return Time::clock::now() <= answers_leave_port_ ? answers_leave_port_ : transport::never;
}

bool Tap::is_in_port(Time leaving) const {
    if (leaving == transport::at_once) return false;  // without a rate fault, the clock is not read
    return std::min(Time::clock::now(), next_due(Direction::out)) <= leaving;
}

// Inward

Tap::Admission Tap::admit(const Frame& frame) {
    const transport::Bytes bytes = frame.bytes();
    frame_.assign(bytes.begin(), bytes.end());
    const Time now = Time::clock::now();
    const Fate fate = judge_.judge(faults_.rules(), Direction::in, frame,
                                   ends_of(context_, frame.network_header()).source, now);
    return {pass(Direction::in, frame, fate, now), fate.has(Fault::Kind::rnr)};
}

bool Tap::was_captured_by_sender(const Frame& frame) {
    const bool is_datagram = subject().type == QpType::ud;
    const std::uint32_t qpn = is_datagram ? frame.packet.source_qp : record_.peer_qpn;
    if (!last_sender_ || last_sender_->first != qpn) {
        const std::optional<ProcessRecord> sender = engine_.membership().process_of(qpn);
        // Beyond a port, the number may by chance be that of a QP in this fabric.
        const auto is_source = [&](const PortRecord& port) { return frame.is_from(port.address); };
        last_sender_ = {qpn,
                        sender && sender->capture == capture_->identity() &&
                            (!context_.adapter().is_beyond_port(frame.network_header().source) ||
                             std::ranges::any_of(sender->ports, is_source))};
    }
    return last_sender_->second;
}

// Both ways

unsigned Tap::pass(Direction direction, const Frame& frame, const Fate& fate, Time now) {
    for (const Rule* rule : fate.rules) set_off(*rule, direction);
    const Outage outage = outage_for(direction, frame);
    if (outage != Outage::none) publish(outage);
    const std::string_view obstacle = comment_on(outage);
    const bool is_hit = fate.is_mishap() || !obstacle.empty();
    if (is_hit) add(record_.counters, Counter::injected_faults);
    if (fate.is_marked) transport::mark_congested(frame_);
    if (fate.has(Fault::Kind::corrupt)) corrupt(frame_);
    const unsigned copies = fate.has(Fault::Kind::duplicate) ? 2 : 1;

    if (capture_ != nullptr &&
        (direction == Direction::out || is_hit || !was_captured_by_sender(frame))) {
        const std::string comment = fate.is_mishap() ? fate.comment() : std::string(obstacle);
        for (unsigned i = 0; i < copies; ++i) {
            capture_->record(context_.adapter(), direction, frame_, comment);
        }
    }
    if (fate.is_lost() || !obstacle.empty()) return 0;
    if (direction == Direction::in && fate.has(Fault::Kind::corrupt)) {
        add(record_.counters, Counter::bad_icrc);
        return 0;
    }
    return keep(direction, fate, now, copies) ? 0 : copies;
}

void Tap::set_off(const Rule& rule, Direction direction) {
    using enum Fault::Kind;
    const Fault::Kind kind = rule.fault.kind;
    if (rule.fault.befalls_frames()) return;
    if (kind == qp_error || kind == cq_overrun) {
        blow_ = {rule.fault, direction};
        return;
    }
    const PortState& port = context_.port();
    if (kind == port_up ? !port.condition().is_port_down : !port.strike()) return;
    faults_.set_off(rule, context_.name());
    engine_.ask_for_review();
}

void Tap::publish(Outage outage) {
    record_.outage = outage;
    record_.received_before_outage = record_.counters[Counter::received_packets];
    ++record_.frames_lost_to_outages;
}

Outage Tap::outage_for(Direction direction, const Frame& frame) const {
    const PortState& port = context_.port();
    if (blow_ || port.is_struck() || context_.is_dead()) return Outage::failure;
    if (port.condition().is_port_down) return Outage::port_down;
    const transport::NetworkHeader header = frame.network_header();
    const transport::IpAddress& own =
        direction == Direction::out ? header.source : header.destination;
    const bool has_moved = port.condition().address && own == subject().adapter->gids[1];
    return has_moved ? Outage::address_change : Outage::none;
}

bool Tap::keep(Direction direction, const Fate& fate, Time now, unsigned copies) {
    Line& kept = line(direction);
    Time& end_of_delay = ends_of_delay_[static_cast<std::size_t>(direction)];
    const bool is_behind_others = next_due(direction) <= end_of_delay;
    const transport::Duration lag = fate.time_of(Fault::Kind::reorder);
    const transport::Duration delay = fate.time_of(Fault::Kind::delay);
    if (delay.count() == 0 && !is_behind_others && lag.count() == 0) return false;

    end_of_delay = std::max(end_of_delay, now + delay);
    for (unsigned i = 0; i < copies && kept.size() < most_frames_kept; ++i) {
        kept.emplace(end_of_delay + lag, frame_);
    }
    return true;
}

const Tap::Buffer* Tap::due(Direction direction, Time now) const {
    const Line& kept = line(direction);
    return !kept.empty() && kept.begin()->first <= now ? &kept.begin()->second : nullptr;
}

Time Tap::next_due(Direction direction) const {
    return line(direction).empty() ? transport::never : line(direction).begin()->first;
}

}  // namespace softhca::device
