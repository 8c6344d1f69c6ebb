#include "fabric/faults/fault_injector.hpp"

#include <algorithm>

#include "transport/rc/syndrome.hpp"
#include "transport/wire/ecn.hpp"

namespace softhca::device {
namespace {

using transport::Opcode;
using transport::Packet;

std::uint32_t opcode_bit(const Packet& packet) {
    using transport::Syndrome;
    const bool is_nak = packet.opcode == Opcode::acknowledge &&
                        Syndrome::decode(packet.syndrome).kind != Syndrome::Kind::ack;
    return is_nak ? Fault::Selector::nak : 1U << static_cast<unsigned>(packet.opcode);
}

bool claims_receive(Opcode opcode) {
    using namespace transport::opcodes;
    return sends.contains(opcode) ? !continuations.contains(opcode)
                                  : with_immediate.contains(opcode);
}

bool can_hit(const Fault& fault, Direction direction, const Packet& packet) {
    if (!fault.watches_frames()) return false;
    if (fault.selector.direction.value_or(direction) != direction) return false;
    if (packet.service == transport::Service::cnp)
        return !fault.selector.opcodes && !fault.trigger.counts_matches() &&
               fault.kind != Fault::Kind::rnr;
    if (fault.kind == Fault::Kind::rnr && !claims_receive(packet.opcode)) return false;
    if (fault.selector.opcodes) return (*fault.selector.opcodes & opcode_bit(packet)) != 0;
    return packet.opcode != Opcode::acknowledge || !fault.trigger.counts_matches();
}

}  // namespace

bool Fate::has(Fault::Kind kind) const {
    return std::ranges::any_of(rules, [&](const Rule* rule) { return rule->fault.kind == kind; });
}

bool Fate::is_mishap() const {
    return has_overflowed || is_marked ||
           std::ranges::any_of(rules, [](const Rule* rule) { return !rule->shaper; });
}

transport::Duration Fate::time_of(Fault::Kind kind) const {
    transport::Duration sum{};
    if (kind == Fault::Kind::delay && queueing) sum = std::max(sum, *queueing);
    for (const Rule* rule : rules) {
        if (rule->fault.kind != kind) continue;
        const double swing = rule->fault.jitter.count() != 0 ? 2 * rule->draw(~identity) - 1 : 0;
        sum += rule->fault.time + duration_cast<transport::Duration>(rule->fault.jitter * swing);
    }
    return sum;
}

std::string Fate::comment() const {
    std::string comment;
    for (const Rule* rule : rules) {
        if (rule->shaper && !has_overflowed && !is_marked) continue;
        comment += (comment.empty() ? "fault: " : "; ") + rule->fault.text;
        if (rule->shaper) comment += has_overflowed ? " (queue full)" : " (marked)";
    }
    return comment;
}

void corrupt(transport::MutableBytes frame) {
    frame[frame.size() - transport::icrc_size - 1] ^= 1;
}

void FrameJudge::set_first_psn(Direction direction, transport::Psn first) {
    stream(direction, false) = {first};
    stream(direction == Direction::out ? Direction::in : Direction::out, true) = {first};
}

Fate FrameJudge::judge(std::span<const Rule> rules, Direction direction,
                       const transport::Frame& frame, const transport::IpAddress& peer,
                       transport::Time now, transport::Duration late) {
    const Packet& packet = frame.packet;
    const Identity identity = identity_of(direction, packet);
    Fate fate{.identity = identity.for_dice};
    for (const Rule& rule : rules) {
        if (rule.test_log && rule.fault.selector.peer)
            rule.test_log->add(TestLog::Kind::peer, peer);
        if (identity.is_repeat && rule.fault.trigger.counts_matches()) continue;
        if (can_hit(rule.fault, direction, packet) && rule.is_in_force(now) && rule.selects(qp_) &&
            rule.selects_peer(peer) && rule.strikes(count_match(rule), identity.for_dice)) {
            fate.rules.push_back(&rule);
            if (rule.shaper) shape(fate, rule, direction, frame, now, late);
        }
    }
    return fate;
}

void FrameJudge::shape(Fate& fate, const Rule& rule, Direction direction,
                       const transport::Frame& frame, transport::Time now,
                       transport::Duration late) const {
    if (fate.has_overflowed) return;
    const bool has_queue = rule.fault.queue || rule.fault.marking;
    const transport::Time arrival =
        now + fate.queueing.value_or(has_queue ? transport::Duration{} : -late);
    const auto [end, queued] =
        rule.shaper->admit(qp_.adapter->guid, direction, frame.bytes().size(), arrival);
    fate.has_overflowed = !end;
    if (!end) return;
    fate.queueing = *end - now;
    if (!has_queue) fate.holds_sender_until = end;
    fate.is_marked |= rule.fault.marking &&
                      transport::ecn_of(frame.network) != transport::Ecn::incapable &&
                      rule.fault.marking->marks(queued, rule.draw(~fate.identity));
}

FrameJudge::Identity FrameJudge::identity_of(Direction direction, const Packet& packet) {
    Stream& its = stream(direction, transport::opcodes::responses.contains(packet.opcode));
    const std::uint64_t of_stream = mix(qp_.qp_index, &its - streams_.data());
    const bool is_datagram =
        packet.service == transport::Service::ud || packet.service == transport::Service::cnp;
    if (is_datagram || classify(packet.psn, its.next) == transport::Arrival::duplicate) {
        return {mix(of_stream, --its.repeats),
                !is_datagram && packet.opcode != Opcode::acknowledge};
    }
    its.distance += packet.psn.since(its.next) + 1;
    its.next = packet.psn + 1;
    return {mix(of_stream, its.distance), false};
}

FrameJudge::Stream& FrameJudge::stream(Direction direction, bool of_responses) {
    return streams_[2 * static_cast<std::size_t>(direction) + (of_responses ? 1 : 0)];
}

}  // namespace softhca::device
