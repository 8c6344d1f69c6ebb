#include "sim/network.hpp"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "transport/wire/ecn.hpp"

namespace softhca::study {

using namespace transport;

namespace {

constexpr int most_steps = 1'000'000;
constexpr Time far_future = never - Duration(1);

std::vector<std::uint8_t> datagram_of(const Route& route, const Packet& packet, Bytes payload) {
    std::vector<std::uint8_t> datagram(frame_size(route, packet, payload.size()));
    FrameWriter writer(datagram.data(), route, packet, payload.size());
    if (!payload.empty()) writer.append(payload);
    writer.finish();
    return datagram;
}

}  // namespace

void Network::attach(Station& station, const IpAddress& address) {
    ports_.emplace_back(*this, station, address);
}

void Network::detach(const Station& station) {
    for (Port& port : ports_) {
        if (port.station == &station) port.station = nullptr;
    }
}

void Network::strike_first(Opcode opcode, Fate fate, std::size_t count) {
    script([=](const Packet& packet) mutable {
        if (packet.opcode != opcode || count == 0) return Fate::delivered;
        --count;
        return fate;
    });
}

void Network::drop_first(Opcode opcode, std::size_t count) {
    strike_first(opcode, Fate::dropped, count);
}

void Network::drop_first(Opcode opcode, Psn psn) {
    script([=, is_done = false](const Packet& packet) mutable {
        const bool matches = packet.opcode == opcode && packet.psn == psn;
        return matches && !std::exchange(is_done, true) ? Fate::dropped : Fate::delivered;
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
    for (int step = 0; step < most_steps; ++step) {
        Time next = never;
        for (Port& port : ports_) {
            if (port.station == nullptr) continue;
            if (port.station->next_tick() <= now_) port.station->tick(now_);
            port.station->transmit(port);
            next = std::min(next, port.station->next_tick());
            if (port.idle_at > now_) next = std::min(next, port.idle_at);
        }
        if (!events_.empty()) next = std::min(next, events_.begin()->first);
        if (next > end) return;

        if (next > now_ && end != far_future) step = 0;  // the end is drawing nearer
        now_ = std::max(now_, next);
        while (!events_.empty() && events_.begin()->first <= now_) {
            events_.extract(events_.begin()).mapped()();
        }
    }
    throw std::runtime_error("the network never comes to rest");
}

std::uint8_t* Network::Port::reserve(std::size_t size, Traffic traffic) {
    const std::size_t room = network.conditions.room;
    const bool is_full = traffic == Traffic::acknowledgement
                             ? in_flight > room
                             : in_flight >= room || is_paused || network.now_ < idle_at;
    if (is_full) return nullptr;
    reserved = Datagram(size);
    return reserved.data();
}

void Network::carry(Port& from, Datagram datagram) {
    Frame frame;
    if (parse_frame(datagram, frame) != Verdict::sound) {
        throw std::runtime_error("a station sent a frame that is not sound");
    }
    const NetworkHeader header = frame.network_header();
    Fate fate = Fate::delivered;
    for (const Script& script : scripts_) {
        if (fate == Fate::delivered) fate = script(frame.packet);
    }
    if (!scripts_.empty()) datagram = datagram_of(Route(header), frame.packet, frame.payload);
    if (fate == Fate::delivered) fate = draw_fate();
    const std::size_t size = datagram.size();
    Transit transit{&from, header.destination, std::move(datagram), fate, log_.size()};
    if (keeps_log)
        log_.push_back({now_, from.station, frame.packet, frame.payload.size(), size, fate});
    ++from.in_flight;

    if (!from.link && conditions.line_rate > 0) from.link.emplace(conditions.line_rate);
    from.idle_at = from.link ? *from.link->admit(size, now_) : now_;
    if (!conditions.midway) return finish(std::move(transit), from.idle_at + conditions.latency);
    events_.emplace(
        from.idle_at + conditions.latency / 2,
        [this, transit = std::move(transit)]() mutable { pass_switch(std::move(transit)); });
}

void Network::pass_switch(Transit transit) {
    const SwitchDesign& design = *conditions.midway;
    const std::size_t size = transit.datagram.size();
    counts.sent_bytes += size;
    const auto passage = switch_.admit(design, transit.destination, size, now_);
    if (passage) {
        counts.longest_queue = std::max(counts.longest_queue, passage->queued + size);
        if (design.marking && design.marking->marks(passage->queued, draw_uniform(random_))) {
            counts.marks += mark_congested(transit.datagram) ? 1 : 0;
        }
        if (design.has_flow_control()) hold(*transit.from, size, passage->end);
    } else {
        ++counts.overflows;
        transit.fate = Fate::dropped;
        if (keeps_log) log_[transit.log_index].fate = Fate::dropped;
    }
    finish(std::move(transit), (passage ? passage->end : now_) + conditions.latency / 2);
}

void Network::hold(Port& sender, std::size_t size, Time until) {
    sender.held_bytes += size;
    if (sender.held_bytes > conditions.midway->pause_above) tell(sender, true);
    events_.emplace(until, [this, &sender, size] {
        sender.held_bytes -= size;
        if (sender.held_bytes <= conditions.midway->pause_above / 2) tell(sender, false);
    });
}

void Network::tell(Port& sender, bool is_to_pause) {
    if (std::exchange(sender.is_told_to_pause, is_to_pause) == is_to_pause) return;
    if (is_to_pause) ++counts.pauses;
    after(conditions.latency / 2, [&sender, is_to_pause] { sender.is_paused = is_to_pause; });
}

/// The frame meets its fate as it arrives, so even a lost one has used the links.
void Network::finish(Transit transit, Time due) {
    events_.emplace(arrival(due), [sender = transit.from] { --sender->in_flight; });
    Datagram& datagram = transit.datagram;
    const auto late = [this, due] {
        return arrival(due + Duration(1 + random_() % conditions.longest_delay.count()));
    };
    switch (transit.fate) {
    case Fate::dropped: ++counts.drops; return;
    case Fate::reordered: return deliver_at(late(), std::move(datagram));
    case Fate::duplicated: deliver_at(late(), datagram); break;
    case Fate::corrupted: {
        const std::size_t bit = random_() % (datagram.size() * 8);
        datagram[bit / 8] ^= static_cast<std::uint8_t>(1U << bit % 8);
        break;
    }
    case Fate::delivered: break;
    }
    deliver_at(arrival(due), std::move(datagram));
}

Fate Network::draw_fate() {
    double draw = draw_uniform(random_);
    for (const auto& [share, fate] : {std::pair{conditions.drop, Fate::dropped},
                                      {conditions.corrupt, Fate::corrupted},
                                      {conditions.duplicate, Fate::duplicated},
                                      {conditions.reorder, Fate::reordered}}) {
        if (draw < share) return fate;
        draw -= share;
    }
    return Fate::delivered;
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
    if (parse_frame(datagram, frame) != Verdict::sound) return;
    const IpAddress destination = frame.network_header().destination;
    for (const Port& port : ports_) {
        if (port.station != nullptr && port.address == destination) port.station->receive(frame);
    }
}

}  // namespace softhca::study
