#include "fabric/faults/fault_injector.hpp"

#include <algorithm>

#include "fabric/config/fault_vocabulary.hpp"
#include "transport/cm/message.hpp"
#include "transport/rc/syndrome.hpp"
#include "transport/wire/ecn.hpp"

namespace softhca::fabric {
namespace {

using transport::Opcode;
using transport::Packet;

/// The packet's bit in Fault::Selector::opcodes.
std::uint32_t opcode_bit(const Packet& packet) {
    using transport::Syndrome;
    const bool is_nak = packet.opcode == Opcode::acknowledge &&
                        Syndrome::decode(packet.syndrome).kind != Syndrome::Kind::ack;
    return is_nak ? Fault::Selector::nak : 1U << static_cast<unsigned>(packet.opcode);
}

/// Whether the packet takes a receive WQE at the responder.
bool claims_receive(Opcode opcode) {
    using namespace transport::opcodes;
    return sends.contains(opcode) ? !continuations.contains(opcode)
                                  : with_immediate.contains(opcode);
}

/// A bottleneck without a queue makes the sender wait, as the adapter's own port does.
bool has_queue(const Fault& rate) {
    return rate.queue || rate.marking;
}

/// The frame's value of Fault::Selector::message, if it is a connection message.
std::optional<std::size_t> message_in(const transport::Frame& frame) {
    if (frame.packet.destination_qp != transport::mad::gsi_qp) return std::nullopt;
    const auto mad = transport::cm::Mad::parse(frame.payload);
    return mad ? std::optional(mad->message.index()) : std::nullopt;
}

/// Whether the fault applies to frames of this kind and direction.
bool can_hit(const Fault& fault, Direction direction, const transport::Frame& frame) {
    const Packet& packet = frame.packet;
    if (!fault.watches_frames()) return false;
    if (fault.selector.message && fault.selector.message != message_in(frame)) return false;
    if (fault.selector.direction.value_or(direction) != direction) return false;
    if (packet.service == transport::Service::cnp)
        return !fault.selector.opcodes && !fault.trigger.counts_matches() &&
               fault.kind != Fault::Kind::rnr;
    if (fault.kind == Fault::Kind::rnr && !claims_receive(packet.opcode)) return false;
    if (fault.selector.opcodes) return (*fault.selector.opcodes & opcode_bit(packet)) != 0;
    return packet.opcode != Opcode::acknowledge || !fault.trigger.counts_matches();
}

}  // namespace

bool FaultActions::has(Fault::Kind kind) const {
    return std::ranges::any_of(rules, [&](const Rule* rule) { return rule->fault.kind == kind; });
}

bool FaultActions::is_hit() const {
    return has_overflowed || is_marked ||
           std::ranges::any_of(rules, [](const Rule* rule) { return !rule->shaper; });
}

std::string FaultActions::comment() const {
    std::string comment;
    for (const Rule* rule : rules) {
        if (rule->shaper && !has_overflowed && !is_marked) continue;
        comment += (comment.empty() ? "fault: " : "; ") + rule->fault.text;
        if (rule->shaper) comment += has_overflowed ? " (queue full)" : " (marked)";
    }
    return comment;
}

void FaultInjector::set_first_psn(Direction direction, transport::Psn first) {
    stream(direction, false) = {first};
    stream(direction == Direction::out ? Direction::in : Direction::out, true) = {first};
}

FaultActions FaultInjector::apply(std::span<const Rule> rules, Direction direction,
                                  const transport::Frame& frame, transport::MutableBytes bytes,
                                  const transport::IpAddress& peer, transport::Time now,
                                  transport::Duration late) {
    const FrameId id = identify(direction, frame.packet);
    FaultActions actions;
    std::optional<transport::Time> shaped_until;
    for (const Rule& rule : rules) {
        if (rule.test_log && rule.fault.selector.peer)
            rule.test_log->add(TestLog::Kind::peer, peer);
        if (rule.recorder && !id.is_retransmission) record(*rule.recorder, direction, frame);
        if (id.is_retransmission && rule.fault.trigger.counts_matches()) continue;
        if (!can_hit(rule.fault, direction, frame) || !rule.is_in_force(now) ||
            !rule.selects(qp_) || !rule.selects_peer(peer) ||
            !rule.fires(count_match(rule), id.hash))
            continue;
        actions.rules.push_back(&rule);
        if (!rule.shaper || actions.has_overflowed) continue;
        // A frame passes several bottlenecks one after another.
        const transport::Time arrival =
            shaped_until.value_or(has_queue(rule.fault) ? now : now - late);
        shaped_until = shape(actions, rule, direction, frame, id, arrival);
    }
    if (actions.is_marked) transport::mark_congested(bytes);
    // The last bit that the ICRC covers.
    if (actions.has(Fault::Kind::corrupt)) bytes[bytes.size() - transport::icrc_size - 1] ^= 1;
    if (!actions.is_dropped())
        schedule(actions, direction, id, now, std::max(shaped_until.value_or(now), now) - now);
    return actions;
}

// It counts the frames as a fault with `nth` does.
void FaultInjector::record(Recorder& recorder, Direction direction,
                           const transport::Frame& frame) const {
    using enum Activity::Kind;
    if (const auto index = message_in(frame); index && direction == Direction::out)
        recorder.note({message, std::string(spell_message(*index))});
    const Opcode opcode = frame.packet.opcode;
    if (qp_.qp_index == 0 || frame.packet.service == transport::Service::cnp ||
        opcode == Opcode::acknowledge)
        return;
    recorder.note({frames, "all", 0, qp_.qp_index}, retry_time_);
    if (!transport::opcodes::responses.contains(opcode))
        recorder.note({requests, std::string(group_of(opcode)), 0, qp_.qp_index, direction},
                      retry_time_);
}

std::optional<transport::Time> FaultInjector::shape(FaultActions& actions, const Rule& rule,
                                                    Direction direction,
                                                    const transport::Frame& frame, FrameId id,
                                                    transport::Time arrival) const {
    const auto [departure, queued] =
        rule.shaper->admit(qp_.adapter->guid, direction, frame.bytes().size(), arrival);
    actions.has_overflowed = !departure;
    if (departure && !has_queue(rule.fault)) actions.holds_sender_until = departure;
    actions.is_marked |= departure && rule.fault.marking &&
                         transport::ecn_of(frame.network) != transport::Ecn::incapable &&
                         rule.fault.marking->marks(queued, rule.draw(~id.hash));
    return departure;
}

void FaultInjector::schedule(FaultActions& actions, Direction direction, FrameId id,
                             transport::Time now, transport::Duration queueing) {
    transport::Duration delay = queueing;
    transport::Duration reordering{};
    for (const Rule* rule : actions.rules) {
        const Fault& fault = rule->fault;
        if (fault.kind == Fault::Kind::reorder) reordering += fault.time;
        if (fault.kind != Fault::Kind::delay) continue;
        const double swing = fault.jitter.count() != 0 ? 2 * rule->draw(~id.hash) - 1 : 0;
        delay += fault.time + duration_cast<transport::Duration>(fault.jitter * swing);
    }
    transport::Time& delayed_until = delayed_until_[static_cast<std::size_t>(direction)];
    actions.is_delayed = delay.count() != 0 || reordering.count() != 0;
    if (actions.is_delayed) delayed_until = std::max(delayed_until, now + delay);
    actions.due = delayed_until + reordering;
}

FaultInjector::FrameId FaultInjector::identify(Direction direction, const Packet& packet) {
    Stream& sequence = stream(direction, transport::opcodes::responses.contains(packet.opcode));
    const std::uint64_t stream_hash = mix(qp_.qp_index, &sequence - streams_.data());
    const bool is_datagram =
        packet.service == transport::Service::ud || packet.service == transport::Service::cnp;
    if (is_datagram || classify(packet.psn, sequence.next) == transport::Arrival::duplicate) {
        return {mix(stream_hash, --sequence.repeats),
                !is_datagram && packet.opcode != Opcode::acknowledge};
    }
    sequence.distance += packet.psn.since(sequence.next) + 1;
    sequence.next = packet.psn + 1;
    return {mix(stream_hash, sequence.distance), false};
}

FaultInjector::Stream& FaultInjector::stream(Direction direction, bool of_responses) {
    return streams_[2 * static_cast<std::size_t>(direction) + (of_responses ? 1 : 0)];
}

}  // namespace softhca::fabric
