#include "daemon/cm/agent_table.hpp"

#include <malloc.h>

#include "daemon/adapters/addressing.hpp"
#include "daemon/cm/subnet_paths.hpp"
#include "daemon/subnet/pkeys.hpp"

namespace softhca::daemon::cm {

using namespace std::chrono_literals;

AgentTable::AgentTable(const SharedState& shared, EventHandler on_event,
                       Attribution::ListenerOf listener_of)
    : shared_(shared),
      on_event_(std::move(on_event)),
      attribution_(router_.filter(), std::move(listener_of)) {
    shared.ports.on_cm_frame(
        [this](const fabric::Adapter& at, const Datagram& datagram, transport::Bytes bytes) {
            add(at);
            router_.route(at.guid, MadFrame::received(datagram, bytes));
        });
}

void AgentTable::add(const fabric::Adapter& adapter) {
    // An agent keeps a rejection for as long as the peer may retry, which this time-out cuts to 9
    // s. An MRA gives a slow program much longer, except in the UDP port space.
    if (!entries_.contains(adapter.guid)) {
        const Agent created(
            {.ca_guid = adapter.guid, .first_id = shared_.random(), .response_timeout = 17});
        entries_.emplace(adapter.guid, Entry{adapter, created});
    }
    entries_.at(adapter.guid).adapter = adapter;  // new users may have given it another link
}

void AgentTable::prune() {
    if (router_.has_delayed_frames()) return;
    std::erase_if(entries_, [&](const auto& entry) {
        return entry.second.agent.size() == 0 && !shared_.adapters.is_held(entry.first);
    });
}

Agent* AgentTable::agent(std::uint64_t guid) {
    const auto found = entries_.find(guid);
    return found != entries_.end() ? &found->second.agent : nullptr;
}

const fabric::Adapter* AgentTable::find_adapter(const Adapters::Predicate& matches) const {
    for (const auto& [guid, entry] : entries_) {
        if (matches(entry.adapter)) return &entry.adapter;
    }
    return nullptr;
}

void AgentTable::release(ConnectionEnd end) {
    if (Agent* its = agent(end.guid)) its->destroy(end.id, shared_.loop.now());
    released_.push_back(end);
    forget_timer_.set_within(1s);
}

void AgentTable::forget_released() {
    std::erase_if(released_, [this](ConnectionEnd end) {
        const Agent* its = agent(end.guid);
        if (its != nullptr && its->knows(end.id)) return false;
        attribution_.forget(end);
        return true;
    });
    if (!released_.empty()) return forget_timer_.set_within(1s);
    released_.shrink_to_fit();
    malloc_trim(0);
}

void AgentTable::run() {
    do {
        run_timer_.cancel();
        for (auto& [guid, entry] : entries_) {
            while (const auto event = entry.agent.take_event()) on_event_(guid, *event);
            while (const auto datagram = entry.agent.take_datagram())
                send(entry.adapter, *datagram);
        }
    } while (run_timer_.is_set());

    // Ticks are at least 5 ms apart, so that each connection's time-wait does not cost a wake-up.
    const Time earliest = shared_.loop.now() + 5ms;
    for (const auto& [guid, entry] : entries_)
        tick_timer_.set_by(std::max(entry.agent.next_tick(), earliest));
}

void AgentTable::tick() {
    for (auto& [guid, entry] : entries_) entry.agent.tick(shared_.loop.now());
    run();
    if (!tick_timer_.is_set())
        malloc_trim(0);  // frees what a burst of connections held in time-wait
}

void AgentTable::send(const fabric::Adapter& from, const Datagram& datagram) {
    MadFrame frame{.datagram = datagram,
                   .sender = datagram.header.source,
                   .recipient = datagram.header.destination};
    if (!from.is_infiniband())
        frame.datagram.pkey = transport::default_pkey;  // whatever the REQ had
    if (!from.is_infiniband() || address_on_subnet(frame, shared_.subnet.state(), from.guid))
        router_.route(from.guid, std::move(frame));
}

void AgentTable::receive(std::uint64_t guid, const Datagram& datagram) {
    Agent* receiver = agent(guid);
    const fabric::EndPort* port =
        datagram.header.is_infiniband() ? shared_.subnet.state().find(guid) : nullptr;
    if (receiver == nullptr || (port != nullptr && !subnet::find_pkey(*port, datagram.pkey)))
        return;
    receiver->receive(datagram, shared_.loop.now());
    // The events are handled at once, since they decide which program the next message belongs to.
    while (const auto event = receiver->take_event()) on_event_(guid, *event);
    run_timer_.set_within({});
}

void AgentTable::undeliverable(const fabric::Adapter& sender, MadFrame& frame) {
    // A default adapter uses an IP address only to talk to itself. The address may have left its
    // GID table since the connection was made.
    if (is_default(sender) && frame.datagram.header.source != sender.gids[0])
        return router_.route(sender.guid, std::move(frame));

    // The destination adapter has gone. An agent without connections answers in its place, which
    // spares the sender its retries.
    Agent proxy({});
    if (!frame.is_corrupt) proxy.receive(frame.datagram, shared_.loop.now());
    if (const auto request = proxy.take_event()) proxy.reject_no_listener(request->id);
    if (const auto answer = proxy.take_datagram())
        router_.route(sender.guid, MadFrame::received(*answer));
}

}  // namespace softhca::daemon::cm
