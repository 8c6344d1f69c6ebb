// The engine's life: its ports, its QPs and its end. See also engine_traffic.cpp and
// engine_events.cpp.
#include "device/engine/engine.hpp"

#include <shared_mutex>
#include <thread>

#include "device/port/port_link.hpp"
#include "os/log.hpp"
#include "os/unix_socket.hpp"

namespace softhca::device {

using namespace std::chrono_literals;
using transport::Time;

Engine::Engine(const Settings& settings, const View& view, os::ReadMostlyLock& tables,
               const std::optional<FabricFolder>& inherited)
    : tables_(tables), membership_(settings, view, news_bell_.descriptor(), inherited) {
    for (const View::Device& device : view.devices) board_.add_port(device.adapter, device.name);
    poller_.watch(membership_.listener().get());
    watch_daemon();
}

Engine::~Engine() {
    for (auto& [guid, share] : shares_) share.stop();
    thread_.stop();
    order_rejoiner(RejoinOrder::stop);
    rejoiner_.reset();
    Counters all;
    for (const PortRecord& port : board_.process().ports) all += port.counters;
    using enum Counter;
    all[stray] += all[bad_qkey];
    if (all[malformed] + all[bad_icrc] + all[stray] + all[unsent] == 0) return;
    try {
        os::note(os::text("softhca: dropped frames: ", all[malformed], " malformed, ",
                          all[bad_icrc], " with a bad ICRC, ", all[stray], " stray, ", all[unsent],
                          " unsent"));
    } catch (const std::bad_alloc&) {
        // The counters have it too.
    }
}

void Engine::open(const Adapter& adapter, PortState& state, PortShare::Post post) {
    if (!adapter.has_port()) return;
    const std::lock_guard control(control_);
    std::unique_lock lock(tables_);
    PortShare& share = shares_.try_emplace(adapter.guid, *this, adapter, state).first->second;
    lock.unlock();
    if (relay_listener_ < 0) {
        membership_.listen_for_relays();
        poller_.watch(relay_listener_ = membership_.relay_listener().get());
    }
    if (!share.has_started()) share.start(std::move(post));
}

Gate& Engine::add_gate(std::unique_ptr<Gate> added) {
    const std::uint64_t guid = added->adapter.guid;
    const std::lock_guard lock(tables_);
    added->listener = os::listen_in(membership_.folder().state(), port_socket_name(guid));
    board_.add_port(added->adapter, "");
    Gate& gate = *gates_.emplace_back(std::move(added));
    gate.outlet = &outputs_.add({.port_guid = guid}, transmitter_for(*gate.port));
    Inputs::Inlet& inlet = inputs_.add(receiver_for(*gate.port, poller_));
    inlet.from = &gate;
    inputs_.watch(inlet);
    poller_.watch(gate.listener.get());
    thread_.start();  // neighbours may ask for us at any time
    thread_.wake_now();
    return gate;
}

void Engine::send_through(const Gate& gate, transport::Bytes frame) {
    // A disconnect must not overtake the acknowledgements that were sent before it.
    await_new_rings();
    const std::shared_lock lock(tables_);
    inputs_.drain_towards(gate);
    if (outputs_.send(*gate.outlet, {&frame, 1}) == 0) outputs_.count_unsent(gate.adapter.guid);
    hand_over_backlog();
}

void Engine::receive_arrivals() {
    std::shared_lock tables(tables_);
    receive_arrivals(tables);
}

void Engine::receive_arrivals(std::shared_lock<os::ReadMostlyLock>& tables) {
    tables.unlock();  // the progress thread takes it alone to open a new ring
    await_new_rings();
    tables.lock();
    inputs_.drain();
    hand_over_backlog();
}

void Engine::await_groups(std::uint64_t port_guid) {
    std::shared_lock lock(tables_);
    const PortShare& share = shares_.at(port_guid);
    lock.unlock();
    share.await_groups();
}

void Engine::attach(const transport::IpAddress& group, std::uint64_t port_guid, Station& station) {
    if (groups_.attach(group, port_guid, station) && port_guid != 0) {
        shares_.at(port_guid).change_group(group, true);
    }
}

void Engine::detach(const transport::IpAddress& group, std::uint64_t port_guid, Station& station) {
    if (groups_.detach(group, port_guid, station) && port_guid != 0) {
        shares_.at(port_guid).change_group(group, false);
    }
}

std::unique_lock<std::mutex> Engine::reserve_number() {
    std::unique_lock control(control_);
    if (!thread_.has_started()) review_if_due();  // nobody has been listening for news
    std::unique_lock lock(tables_);
    thread_.start();
    if (stations_.needs_numbers()) {
        lock.unlock();  // traffic goes on while the daemon thinks
        const std::uint32_t first = membership_.lease_block();
        watch_daemon();
        lock.lock();
        board_.add_block(first);
        stations_.add_block(first);
    }
    return control;
}

void Engine::remove_station(std::uint32_t qpn, std::unique_ptr<DepartedQp> stand_in) {
    const Time now = Time::clock::now();
    for (; !departures_.empty() && departures_.front().forget_at < now; departures_.pop_front()) {
        stations_.remove(departures_.front().qpn);
    }
    if (!stand_in) return stations_.remove(qpn);
    departures_.push_back({now + 2s, qpn, std::move(stand_in)});
    stations_.replace(qpn, departures_.back().stand_in.get());
}

void Engine::linger() {
    // Whoever is in the middle of a burst acknowledges it before letting go of the lock. The wait
    // is bounded, as that may be this very thread, if it exits from a signal handler.
    std::unique_lock lock(tables_, 100ms);
    if (!lock) return;
    outputs_.serve();
    const bool may_have_lost = expects_loss_ || outputs_.has_used_port();
    lock.unlock();
    // Long enough for a peer with the customary time-out of 67 ms to try again.
    if (may_have_lost) std::this_thread::sleep_for(150ms);
}

void Engine::abandon() {
    thread_.disown();
    if (rejoiner_) rejoiner_->disown();
    stations_.for_each([](Station& station) { station.abandon(); });
    for (auto& [guid, share] : shares_) share.disown();
    // DPDK's memory is shared with the parent, so even closing its port would disturb the parent.
    for (const auto& gate : gates_) {
        if (gate->adapter.link == LinkKind::dpdk) std::ignore = gate->port.release();
    }
}

}  // namespace softhca::device
