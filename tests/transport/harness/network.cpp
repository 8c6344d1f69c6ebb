#include "tests/transport/harness/network.hpp"

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace softhca::transport {
namespace {

constexpr int most_steps = 1'000'000;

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
    deliver_at(arrival(), datagram_of(route, packet, payload));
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
    run_until(never - Duration(1));
}

void Network::run_until(Time end) {
    for (int step = 0; step < most_steps; ++step) {
        Time next = never;
        for (Port& port : ports_) {
            if (port.station == nullptr) continue;
            if (port.station->next_tick() <= now_) port.station->tick(now_);
            port.station->transmit(port);
            next = std::min(next, port.station->next_tick());
        }
        if (!events_.empty()) next = std::min(next, events_.begin()->first);
        if (next > end) return;

        now_ = std::max(now_, next);
        while (!events_.empty() && events_.begin()->first <= now_) {
            events_.extract(events_.begin()).mapped()();
        }
    }
    throw std::runtime_error("the network never comes to rest");
}

std::uint8_t* Network::Port::reserve(std::size_t size, Traffic traffic) {
    const std::size_t room = network.conditions.room;
    if (traffic == Traffic::acknowledgement ? in_flight > room : in_flight >= room) return nullptr;
    reserved = Datagram(size);
    return reserved.data();
}

void Network::carry(Port& from, Datagram datagram) {
    Frame frame;
    if (parse_frame(datagram, frame) != Verdict::sound) {
        throw std::runtime_error("a station sent a frame that is not sound");
    }
    Fate fate = Fate::delivered;
    for (const Script& script : scripts_) {
        if (fate == Fate::delivered) fate = script(frame.packet);
    }
    const std::optional<Duration> queued =
        enqueue(frame.network_header().destination, datagram.size());
    if (!queued) fate = Fate::dropped;
    const Duration wait = queued.value_or(Duration{});
    if (!scripts_.empty()) {
        datagram = datagram_of(Route(frame.network_header()), frame.packet, frame.payload);
    }
    if (fate == Fate::delivered) fate = draw_fate();
    log_.push_back({now_, from.station, frame.packet, frame.payload.size(), datagram.size(), fate});

    ++from.in_flight;
    events_.emplace(arrival(wait), [&from] { --from.in_flight; });

    const auto late = [this, wait] {
        return arrival(wait + Duration(1 + random_() % conditions.longest_delay.count()));
    };
    switch (fate) {
    case Fate::dropped: return;
    case Fate::reordered: return deliver_at(late(), std::move(datagram));
    case Fate::duplicated: deliver_at(late(), datagram); break;
    case Fate::corrupted: {
        const std::size_t bit = random_() % (datagram.size() * 8);
        datagram[bit / 8] ^= static_cast<std::uint8_t>(1U << bit % 8);
        break;
    }
    case Fate::delivered: break;
    }
    deliver_at(arrival(wait), std::move(datagram));
}

/// Returns how long the frame takes to pass the bottleneck, if there is room for it.
std::optional<Duration> Network::enqueue(const IpAddress& destination, std::size_t size) {
    if (conditions.byte_time == Duration{}) return Duration{};
    auto found = std::ranges::find(bottlenecks_, destination, &Bottleneck::address);
    if (found == bottlenecks_.end()) found = bottlenecks_.insert(found, {destination, {}});

    std::deque<Time>& departures = found->departures;
    while (!departures.empty() && departures.front() <= now_) departures.pop_front();
    if (departures.size() >= conditions.queue) return std::nullopt;
    const Time start = departures.empty() ? now_ : departures.back();
    return departures.emplace_back(start + static_cast<int>(size) * conditions.byte_time) - now_;
}

Fate Network::draw_fate() {
    double draw = static_cast<double>(random_() >> 11) * 0x1p-53;
    for (const auto& [share, fate] : {std::pair{conditions.drop, Fate::dropped},
                                      {conditions.corrupt, Fate::corrupted},
                                      {conditions.duplicate, Fate::duplicated},
                                      {conditions.reorder, Fate::reordered}}) {
        if (draw < share) return fate;
        draw -= share;
    }
    return Fate::delivered;
}

Time Network::arrival(Duration delay) const {
    const Time latest = now_ + conditions.latency + delay + conditions.burst - Duration(1);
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

}  // namespace softhca::transport
