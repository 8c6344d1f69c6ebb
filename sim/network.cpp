#include "sim/network.hpp"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "transport/wire/ecn.hpp"

namespace softhca::sim {

using namespace transport;

namespace {

constexpr int max_steps = 1'000'000;
constexpr Time far_future = never - Duration(1);

std::vector<std::uint8_t> datagram_of(const Route& route, const Packet& packet, Bytes payload) {
    std::vector<std::uint8_t> datagram(frame_size(route, packet, payload.size()));
    FrameWriter writer(datagram.data(), route, packet, payload.size());
    if (!payload.empty()) writer.append(payload);
    writer.finish();
    return datagram;
}

}  // namespace

void Network::attach(Nic& nic, const IpAddress& address) {
    ports_.emplace_back(*this, nic, address);
}

void Network::detach(const Nic& nic) {
    for (Port& port : ports_) {
        if (port.nic == &nic) port.nic = nullptr;
    }
}

void Network::apply_to_first(Opcode opcode, FrameOutcome outcome, std::size_t count) {
    script([=](const Packet& packet) mutable {
        if (packet.opcode != opcode || count == 0) return FrameOutcome::delivered;
        --count;
        return outcome;
    });
}

void Network::drop_first(Opcode opcode, std::size_t count) {
    apply_to_first(opcode, FrameOutcome::dropped, count);
}

void Network::drop_first(Opcode opcode, Psn psn) {
    script([=, is_done = false](const Packet& packet) mutable {
        const bool matches = packet.opcode == opcode && packet.psn == psn;
        return matches && !std::exchange(is_done, true) ? FrameOutcome::dropped
                                                        : FrameOutcome::delivered;
    });
}

void Network::inject(const Route& route, const Packet& packet, Bytes payload) {
    deliver_at(arrival(now_ + conditions.latency), datagram_of(route, packet, payload));
}

void Network::after(Duration delay, std::function<void()> action) {
    events_.emplace(now_ + delay, std::move(action));
}

void Network::run_for(Duration length) {
    const Time end = now_ + length;
    run_until(end);
    now_ = end;
}

void Network::run_until_idle() {
    run_until(far_future);
}

void Network::run_until(Time end) {
    for (int step = 0; step < max_steps; ++step) {
        Time next = never;
        for (Port& port : ports_) {
            if (port.nic == nullptr) continue;
            if (port.nic->next_tick() <= now_) port.nic->tick(now_);
            port.nic->transmit(port);
            next = std::min(next, port.nic->next_tick());
            if (port.idle_at > now_) next = std::min(next, port.idle_at);
        }
        if (!events_.empty()) next = std::min(next, events_.begin()->first);
        if (next > end) return;

        if (next > now_ && end != far_future) step = 0;  // time has advanced towards the end
        now_ = std::max(now_, next);
        while (!events_.empty() && events_.begin()->first <= now_) {
            events_.extract(events_.begin()).mapped()();
        }
    }
    throw std::runtime_error("the network never becomes idle");
}

std::uint8_t* Network::Port::reserve(std::size_t size, Traffic traffic) {
    const std::size_t limit = network.conditions.max_in_flight;
    const bool is_full = traffic == Traffic::acknowledgement
                             ? in_flight > limit
                             : in_flight >= limit || is_paused || network.now_ < idle_at;
    if (is_full) return nullptr;
    reserved = Datagram(size);
    return reserved.data();
}

void Network::send(Port& from, Datagram datagram) {
    Frame frame;
    if (parse_frame(datagram, frame) != ParseResult::valid) {
        throw std::runtime_error("a NIC sent a frame that is not valid");
    }
    const NetworkHeader header = frame.network_header();
    FrameOutcome outcome = FrameOutcome::delivered;
    for (const Script& script : scripts_) {
        if (outcome == FrameOutcome::delivered) outcome = script(frame.packet);
    }
    if (!scripts_.empty()) datagram = datagram_of(Route(header), frame.packet, frame.payload);
    if (outcome == FrameOutcome::delivered) outcome = draw_outcome();
    const std::size_t size = datagram.size();
    InFlightFrame sent{&from, header.destination, std::move(datagram), outcome, log_.size()};
    if (keeps_log)
        log_.push_back({now_, from.nic, frame.packet, frame.payload.size(), size, outcome});
    ++from.in_flight;

    if (!from.link && conditions.line_rate > 0) from.link.emplace(conditions.line_rate);
    from.idle_at = from.link ? *from.link->admit(size, now_) : now_;
    if (!conditions.switch_config)
        return schedule_arrival(std::move(sent), from.idle_at + conditions.latency);
    events_.emplace(from.idle_at + conditions.latency / 2,
                    [this, sent = std::move(sent)]() mutable { pass_switch(std::move(sent)); });
}

void Network::pass_switch(InFlightFrame frame) {
    const SwitchConfig& config = *conditions.switch_config;
    const std::size_t size = frame.datagram.size();
    counts.sent_bytes += size;
    const auto departure = switch_.admit(config, frame.destination, size, now_);
    if (departure) {
        counts.longest_queue = std::max(counts.longest_queue, departure->queued + size);
        if (config.marking && config.marking->marks(departure->queued, draw_uniform(random_))) {
            counts.marks += mark_congested(frame.datagram) ? 1 : 0;
        }
        if (config.has_flow_control()) account_for_pause(*frame.from, size, departure->end);
    } else {
        ++counts.overflows;
        frame.outcome = FrameOutcome::dropped;
        if (keeps_log) log_[frame.log_index].outcome = FrameOutcome::dropped;
    }
    schedule_arrival(std::move(frame),
                     (departure ? departure->end : now_) + conditions.latency / 2);
}

void Network::account_for_pause(Port& sender, std::size_t size, Time until) {
    sender.held_bytes += size;
    if (sender.held_bytes > conditions.switch_config->pause_above) send_pause(sender, true);
    events_.emplace(until, [this, &sender, size] {
        sender.held_bytes -= size;
        if (sender.held_bytes <= conditions.switch_config->pause_above / 2)
            send_pause(sender, false);
    });
}

void Network::send_pause(Port& sender, bool pauses_it) {
    if (std::exchange(sender.is_pause_sent, pauses_it) == pauses_it) return;
    if (pauses_it) ++counts.pauses;
    after(conditions.latency / 2, [&sender, pauses_it] { sender.is_paused = pauses_it; });
}

/// The outcome is applied on arrival, so even a dropped frame has taken up time on the links.
void Network::schedule_arrival(InFlightFrame frame, Time due) {
    events_.emplace(arrival(due), [sender = frame.from] { --sender->in_flight; });
    Datagram& datagram = frame.datagram;
    const auto late = [this, due] {
        return arrival(due + Duration(1 + random_() % conditions.longest_delay.count()));
    };
    switch (frame.outcome) {
    case FrameOutcome::dropped: ++counts.drops; return;
    case FrameOutcome::reordered: return deliver_at(late(), std::move(datagram));
    case FrameOutcome::duplicated: deliver_at(late(), datagram); break;
    case FrameOutcome::corrupted: {
        const std::size_t bit = random_() % (datagram.size() * 8);
        datagram[bit / 8] ^= static_cast<std::uint8_t>(1U << bit % 8);
        break;
    }
    case FrameOutcome::delivered: break;
    }
    deliver_at(arrival(due), std::move(datagram));
}

FrameOutcome Network::draw_outcome() {
    double draw = draw_uniform(random_);
    for (const auto& [share, outcome] : {std::pair{conditions.drop, FrameOutcome::dropped},
                                         {conditions.corrupt, FrameOutcome::corrupted},
                                         {conditions.duplicate, FrameOutcome::duplicated},
                                         {conditions.reorder, FrameOutcome::reordered}}) {
        if (draw < share) return outcome;
        draw -= share;
    }
    return FrameOutcome::delivered;
}

Time Network::arrival(Time due) const {
    const Time latest = due + conditions.burst - Duration(1);
    return latest - latest.time_since_epoch() % conditions.burst;
}

void Network::deliver_at(Time time, Datagram datagram) {
    events_.emplace(time, [this, bytes = std::move(datagram)] { deliver(bytes); });
}

void Network::deliver(Bytes datagram) {
    Frame frame;
    if (parse_frame(datagram, frame) != ParseResult::valid) return;
    const IpAddress destination = frame.network_header().destination;
    for (const Port& port : ports_) {
        if (port.nic != nullptr && port.address == destination) port.nic->receive(frame);
    }
}

}  // namespace softhca::sim
