#include "fabric/cm/switchboard.hpp"

#include <malloc.h>

#include <algorithm>

#include "fabric/addressing.hpp"

namespace softhca::fabric::cm {

using namespace std::chrono_literals;

Switchboard::Switchboard(EventLoop& loop, Ports& ports, Listener listener)
    : loop_(loop), ports_(ports), listener_(std::move(listener)) {
    ports.on_frame([this](const device::Adapter& adapter, transport::Bytes frame) {
        add(adapter);
        receive(*agent(adapter.guid), frame);
        run();
    });
}

void Switchboard::add(const device::Adapter& adapter) {
    if (const auto known = stations_.find(adapter.guid); known != stations_.end()) {
        known->second.adapter = adapter;  // its users, and so its link, may be new
        return;
    }
    // An agent keeps a rejection for as long as the peer may retry, so that is cut to 9 s. An MRA
    // gives a slow program much longer, except in the UDP port space.
    const Agent agent({.ca_guid = adapter.guid, .first_id = random_(), .response_timeout = 17});
    stations_.emplace(adapter.guid, Station{adapter, agent});
}

void Switchboard::prune(const Adapters& fabric) {
    std::erase_if(stations_, [&](const auto& entry) {
        const auto is_it = [&](const device::Adapter& one) { return one.guid == entry.first; };
        return entry.second.agent.size() == 0 && fabric.find(is_it) == nullptr;
    });
}

Switchboard::Agent* Switchboard::agent(std::uint64_t guid) {
    const auto found = stations_.find(guid);
    return found != stations_.end() ? &found->second.agent : nullptr;
}

void Switchboard::run() {
    for (auto& [guid, station] : stations_) collect(station);
    for (; !in_flight_.empty(); in_flight_.pop_front()) {
        const Delivery& delivery = in_flight_.front();
        receive(delivery.station->agent, delivery.frame);
        collect(*delivery.station);
    }
    for (const auto& [guid, station] : stations_) set_alarm(station.agent.next_tick());
}

void Switchboard::collect(Station& station) {
    while (const auto event = station.agent.take_event()) listener_(station.adapter.guid, *event);
    while (const auto datagram = station.agent.take_datagram()) {
        transmit(station, *datagram);
    }
}

// A default adapter shares its addresses with others, so they reach it by its link-local GID.
void Switchboard::transmit(Station& from, const transport::cm::Datagram& datagram) {
    const transport::IpAddress& to = datagram.destination;
    std::vector<std::uint8_t> frame = wrap(datagram);
    if (from.adapter.is_beyond_port(to)) return ports_.transmit(from.adapter.guid, frame);
    if (from.adapter.has_port()) return in_flight_.push_back({&from, std::move(frame)});

    const bool is_from_default = is_default(from.adapter);
    for (auto& [guid, station] : stations_) {
        const device::Adapter& adapter = station.adapter;
        if (adapter.has_port()) continue;
        const bool goes_by_address = !is_from_default && !is_default(adapter);
        if (adapter.gids[0] == to || (goes_by_address && adapter.gids[1] == to)) {
            return in_flight_.push_back({&station, std::move(frame)});
        }
    }
    if (is_from_default && datagram.source != from.adapter.gids[0]) {
        return in_flight_.push_back({&from, std::move(frame)});
    }

    // The adapter has gone. The answer of an agent that knows nothing spares the sender its
    // retries.
    Agent nobody({});
    receive(nobody, frame);
    if (const auto request = nobody.take_event()) nobody.refuse(request->id);
    if (const auto answer = nobody.take_datagram()) in_flight_.push_back({&from, wrap(*answer)});
}

void Switchboard::receive(Agent& agent, transport::Bytes bytes) {
    transport::Frame frame;
    if (parse_frame(bytes, frame) != transport::Verdict::sound) return;
    if (const auto datagram = transport::cm::unwrap(frame)) {
        agent.receive(*datagram, EventLoop::Clock::now());
    }
}

// Timers cannot be cancelled, so none is set far ahead; and none so near that every connection's
// time-wait would cost a wake-up.
void Switchboard::set_alarm(transport::Time deadline) {
    if (deadline >= alarm_) return;
    const auto now = EventLoop::Clock::now();
    const transport::Time due = std::clamp(deadline, now + 5ms, now + 1s);
    if (due >= alarm_) return;
    alarm_ = due;
    loop_.after(due - now, [this, due] {
        if (due != alarm_) return;
        alarm_ = transport::never;
        for (auto& [guid, station] : stations_) station.agent.tick(EventLoop::Clock::now());
        run();
        if (alarm_ == transport::never) malloc_trim(0);  // what a burst kept in time-wait
    });
}

}  // namespace softhca::fabric::cm
