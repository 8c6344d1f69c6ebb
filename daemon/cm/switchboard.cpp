#include "daemon/cm/switchboard.hpp"

#include <malloc.h>

#include <algorithm>

#include "daemon/adapters/addressing.hpp"
#include "daemon/cm/subnet_paths.hpp"

namespace softhca::fabric::cm {

using namespace std::chrono_literals;
using device::Direction;

Switchboard::Switchboard(EventLoop& loop, Ports& ports, const Subnet& subnet,
                         Attribution& attribution, Listener listener)
    : loop_(loop),
      ports_(ports),
      subnet_(subnet),
      attribution_(attribution),
      listener_(std::move(listener)),
      held_(
          loop, [this](Delivery due) { go_on(*due.station, std::move(due.transit)); },
          [this] { run(); }) {
    ports.on_frame([this](const device::Adapter& adapter, transport::Bytes bytes) {
        add(adapter);
        transport::Frame frame;
        if (parse_frame(bytes, frame) != transport::Verdict::sound) return;
        if (const auto datagram = transport::mad::unwrap(frame)) {
            cross_tap(
                stations_.at(adapter.guid),
                {Direction::in, *datagram, {bytes.begin(), bytes.end()}, datagram->header.source});
        }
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
    if (!held_.empty()) return;
    std::erase_if(stations_, [&](const auto& entry) {
        const auto is_it = [&](const device::Adapter& one) { return one.guid == entry.first; };
        return entry.second.agent.size() == 0 && fabric.find(is_it) == nullptr;
    });
}

Switchboard::Agent* Switchboard::agent(std::uint64_t guid) {
    const auto found = stations_.find(guid);
    return found != stations_.end() ? &found->second.agent : nullptr;
}

void Switchboard::release(End end) {
    if (Agent* its = agent(end.guid)) its->destroy(end.id, EventLoop::Clock::now());
    if (released_.empty()) loop_.after(1s, [this] { forget_released(); });
    released_.push_back(end);
}

void Switchboard::forget_released() {
    std::erase_if(released_, [this](End end) {
        const Agent* its = agent(end.guid);
        if (its != nullptr && its->knows(end.id)) return false;
        attribution_.forget(end);
        return true;
    });
    if (!released_.empty()) return loop_.after(1s, [this] { forget_released(); });
    released_.shrink_to_fit();
    malloc_trim(0);
}

void Switchboard::run() {
    for (auto& [guid, station] : stations_) collect(station);
    for (; !in_flight_.empty(); in_flight_.pop_front()) {
        Delivery& delivery = in_flight_.front();
        cross_tap(*delivery.station, std::move(delivery.transit));
        collect(*delivery.station);
    }
    for (const auto& [guid, station] : stations_) set_alarm(station.agent.next_tick());
}

void Switchboard::collect(Station& station) {
    while (const auto event = station.agent.take_event()) listener_(station.adapter.guid, *event);
    while (const auto datagram = station.agent.take_datagram()) send(station, *datagram);
}

void Switchboard::send(Station& from, transport::mad::Datagram datagram) {
    transport::IpAddress peer = datagram.header.destination;
    if (from.adapter.is_infiniband()) {
        const device::EndPort* source = subnet_.state().find(from.adapter.guid);
        const device::EndPort* destination = port_with_gid(subnet_.state(), peer);
        if (!source || !destination || !route_locally(datagram, *source, *destination)) return;
        peer = destination->address;
    } else {
        datagram.pkey = transport::default_pkey;  // whatever the request came with
    }
    cross_tap(from, {Direction::out, datagram, wrap(datagram), peer});
}

void Switchboard::cross_tap(Station& station, Transit transit) {
    const Passage passage = attribution_.pass(station.adapter, station.agent, transit);
    held_.pass(passage, {&station, std::move(transit)});
}

void Switchboard::go_on(Station& station, Transit transit) {
    if (transit.direction == Direction::out) {
        return transit.datagram.header.is_infiniband() ? cross_switch(station, std::move(transit))
                                                       : transmit(station, std::move(transit));
    }
    if (!transit.is_corrupt) station.agent.receive(transit.datagram, EventLoop::Clock::now());
}

void Switchboard::cross_switch(const Station& from, Transit transit) {
    const device::SubnetState& subnet = subnet_.state();
    const device::EndPort* source = subnet.find(from.adapter.guid);
    if (source == nullptr) return;
    const device::EndPort* receiver = receiver_of(transit.datagram, subnet, *source);
    const auto station = receiver ? stations_.find(receiver->guid) : stations_.end();
    if (station == stations_.end()) return;
    transit.direction = Direction::in;
    transit.peer = source->address;
    in_flight_.push_back({&station->second, std::move(transit)});
}

// A default adapter shares its addresses with others, so they reach it by its link-local GID.
void Switchboard::transmit(Station& from, Transit transit) {
    const transport::cm::Datagram& datagram = transit.datagram;
    const transport::IpAddress& to = datagram.header.destination;
    if (from.adapter.is_beyond_port(to)) return ports_.transmit(from.adapter.guid, transit.frame);
    transit.direction = Direction::in;
    transit.peer = datagram.header.source;
    if (from.adapter.has_port()) return in_flight_.push_back({&from, std::move(transit)});

    const bool is_from_default = is_default(from.adapter);
    for (auto& [guid, station] : stations_) {
        const device::Adapter& adapter = station.adapter;
        if (adapter.has_port()) continue;
        const bool goes_by_address = !is_from_default && !is_default(adapter);
        if (adapter.gids[0] == to || (goes_by_address && adapter.gids[1] == to)) {
            return in_flight_.push_back({&station, std::move(transit)});
        }
    }
    if (is_from_default && datagram.header.source != from.adapter.gids[0]) {
        return in_flight_.push_back({&from, std::move(transit)});
    }

    // The adapter has gone. The answer of an agent that knows nothing spares the sender its
    // retries.
    Agent nobody({});
    if (!transit.is_corrupt) nobody.receive(datagram, EventLoop::Clock::now());
    if (const auto request = nobody.take_event()) nobody.refuse(request->id);
    if (const auto answer = nobody.take_datagram()) {
        in_flight_.push_back({&from, {Direction::in, *answer, wrap(*answer), to}});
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
