#include "device/engine/engine.hpp"

#include <shared_mutex>
#include <thread>

#include "device/engine/courtesy.hpp"
#include "device/link/port_link.hpp"
#include "device/link/ring_link.hpp"
#include "os/cpu.hpp"
#include "os/log.hpp"
#include "os/unix_socket.hpp"

namespace softhca::device {

using namespace std::chrono_literals;
using transport::Time;

Engine::Engine(const Settings& settings, const View& view, os::ReadMostlyLock& tables)
    : tables_(tables), membership_(settings, view) {
    poller_.watch(membership_.listener().get());
    watch_daemon();
}

Engine::~Engine() {
    for (auto& [guid, share] : shares_) share.stop();
    thread_.stop();
    const DropCounters& dropped = drops();
    if (dropped.malformed + dropped.bad_icrc + dropped.stray + dropped.unsent == 0) return;
    os::note(os::text("softhca: dropped frames: ", dropped.malformed, " malformed, ",
                      dropped.bad_icrc, " with a bad ICRC, ", dropped.stray, " stray, ",
                      dropped.unsent, " unsent"));
}

// Setting up and taking down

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
    const std::shared_lock lock(tables_);
    if (outputs_.send(*gate.outlet, {&frame, 1}) == 0) outputs_.count_unsent();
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
    std::unique_lock lock(tables_);
    thread_.start();
    if (stations_.needs_numbers()) {
        lock.unlock();  // traffic goes on while the daemon thinks
        const std::uint32_t first = membership_.lease_block();
        watch_daemon();
        lock.lock();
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
    stations_.replace(qpn, stand_in.get());
    departures_.push_back({now + 2s, qpn, std::move(stand_in)});
}

void Engine::linger() {
    // Whoever is in the middle of a burst acknowledges it before letting go of the lock. The wait
    // is bounded, as that may be this very thread, if it exits from a signal handler.
    std::unique_lock lock(tables_, 100ms);
    if (!lock) return;
    outputs_.serve();
    const bool may_have_lost = outputs_.has_used_port();
    lock.unlock();
    // Long enough for a peer with the customary time-out of 67 ms to try again.
    if (may_have_lost) std::this_thread::sleep_for(150ms);
}

void Engine::abandon() {
    thread_.disown();
    stations_.abandon_all();
    for (auto& [guid, share] : shares_) share.disown();
    // DPDK's memory is shared with the parent, so even closing its port would disturb the parent.
    for (const auto& gate : gates_) {
        if (gate->adapter.link == LinkKind::dpdk) static_cast<void>(gate->port.release());
    }
}

// The data path

bool Engine::progress(Driver driver) {
    const Inputs::Haul haul = inputs_.poll();
    if (haul == Inputs::Haul::message) rhythm_.note_message(driver == Driver::application);
    return outputs_.serve() || haul != Inputs::Haul::nothing;
}

bool Engine::poll() {
    thread_.note_poll();
    const bool worked = progress(Driver::application);
    hand_over_backlog();
    return worked;
}

void Engine::finish_posting() {
    if (!outputs_.has_backlog()) return;
    outputs_.serve();
    hand_over_backlog();
}

void Engine::finish_sending(std::shared_lock<os::ReadMostlyLock>& tables) {
    finish_posting();
    if (rhythm_.note_post()) await_answer(tables);
}

void Engine::await_answer(std::shared_lock<os::ReadMostlyLock>& tables) {
    thread_.note_poll();
    inputs_.disarm();
    const Time start = Time::clock::now();
    Time now = start;
    bool is_answered = false;
    for (Courtesy& courtesy = Courtesy::of_this_thread(); now - start < Rhythm::longest_linger;) {
        is_answered = inputs_.poll() == Inputs::Haul::message;
        outputs_.serve();
        if (is_answered) break;
        os::relax_cpu();
        if (!courtesy.note_idle()) continue;
        outputs_.nudge(now = Time::clock::now());
        tables.unlock();
        courtesy.yield_if_due(now, Rhythm::longest_linger / 4);
        tables.lock();
        now = Time::clock::now();
    }
    Courtesy::of_this_thread().note_work();
    rhythm_.note_linger(is_answered, now - start);
    if (thread_.needs_doorbells()) restore_doorbells();
    hand_over_backlog();
}

/// The application's current call may be its last for a long time.
void Engine::hand_over_backlog() {
    if (outputs_.has_backlog() || (!gates_.empty() && inputs_.has_frames())) {
        thread_.wake_by(transport::at_once);
    }
}

void Engine::pass_time(Time now) {
    thread_.note_busy_polling();
    outputs_.nudge(now);
    run_timers(now);
    hand_over_backlog();
}

void Engine::expect_sleep() {
    thread_.note_arming();
    restore_doorbells();
}

void Engine::restore_doorbells() {
    const bool has_doorbells = arm_doorbells();
    progress(Driver::thread);  // on its behalf
    if (!has_doorbells || inputs_.has_frames() || outputs_.has_backlog()) thread_.wake_now();
}

bool Engine::arm_doorbells() {
    const bool for_frames = inputs_.arm();
    const bool for_room = outputs_.arm();
    // Pairs with the fence before a ring's doorbell: either we see the work, or they see us asleep.
    std::atomic_thread_fence(std::memory_order_seq_cst);
    return for_frames && for_room;
}

void Engine::schedule(std::uint32_t qpn, Time when) {
    timers_.add({when, qpn});
    thread_.wake_by(when);
}

void Engine::include_in_round(std::uint32_t qpn, bool is_included) {
    stations_.mark(qpn, is_included);
    if (is_included && !is_round_scheduled_ && !is_round_scheduled_.exchange(true)) {
        schedule(round_of_all, Time::clock::now() + transport::slack);
    }
}

void Engine::run_timers(Time now) {
    bool has_drained = false;
    while (now >= timers_.earliest()) {
        // The answer may be here already, above all if this process has been stopped.
        if (!std::exchange(has_drained, true)) inputs_.drain();
        const std::optional<Timers::Entry> due = timers_.take_due(now);
        if (!due) return;
        if (due->qpn == round_of_all) {
            is_round_scheduled_ = false;  // first, so that a mark which we miss brings a new round
            stations_.for_each_marked([](Station& one) { one.tick(transport::before_long); });
        } else if (Station* station = stations_.find(due->qpn)) {
            station->tick(due->when);
        }
    }
}

// Events, on the progress thread

void Engine::handle(int descriptor) {
    if (descriptor == membership_.listener().get())
        return accept_rings(membership_.listener(), nullptr);
    if (descriptor == relay_listener_) return accept_rings(membership_.relay_listener(), nullptr);
    if (const Gate* gate = gate_with_listener(descriptor))
        return accept_rings(gate->listener, gate);
    if (descriptor == daemon_socket_) {
        const std::lock_guard control(control_);
        poller_.forget(membership_.daemon_socket());
        membership_.rejoin();
        return watch_daemon();
    }
    answer_doorbell(descriptor);
}

void Engine::watch_daemon() {
    daemon_socket_ = membership_.daemon_socket();
    if (daemon_socket_ >= 0) poller_.watch(daemon_socket_);
}

const Gate* Engine::gate_with_listener(int descriptor) {
    const std::shared_lock lock(tables_);
    for (const auto& gate : gates_) {
        if (gate->listener.get() == descriptor) return gate.get();
    }
    return nullptr;
}

void Engine::accept_rings(const os::Descriptor& listener, const Gate* onward) {
    const std::lock_guard lock(tables_);
    while (os::Descriptor socket = os::accept_from(listener)) {
        Inputs::Inlet& inlet = inputs_.add(accept_ring(std::move(socket)));
        inlet.onward = onward;
        poller_.watch(inlet.link->descriptor());
    }
}

void Engine::answer_doorbell(int descriptor) {
    std::shared_lock reading(tables_);
    Inputs::Inlet* inlet = inputs_.with_descriptor(descriptor);
    Outlet* outlet = inlet == nullptr ? outputs_.with_descriptor(descriptor) : nullptr;
    if (inlet != nullptr && inlet->link->answer()) return inputs_.watch(*inlet);
    if (inlet == nullptr && (outlet == nullptr || outlet->link->answer())) return;
    reading.unlock();

    // The other process has gone. Only this thread removes links, so the pointers still hold.
    const std::lock_guard writing(tables_);
    poller_.forget(descriptor);
    if (outlet != nullptr) return outputs_.remove(*outlet);
    inputs_.drain(*inlet);
    inputs_.remove(*inlet);
}

}  // namespace softhca::device
