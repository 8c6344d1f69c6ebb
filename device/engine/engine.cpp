#include "device/engine/engine.hpp"

#include <thread>

#include "device/port/delayed_ack.hpp"
#include "device/port/port_link.hpp"
#include "os/log.hpp"
#include "os/unix_socket.hpp"

namespace softhca::device {

using namespace std::chrono_literals;
using transport::Time;

Engine::Engine(const fabric::Settings& settings, const fabric::DeviceView& view,
               ObjectLock& object_lock, const std::optional<fabric::FabricFolder>& inherited,
               Clock clock)
    : clock_(clock),
      object_lock_(object_lock),
      membership_(settings, view, config_waker_.descriptor(), inherited) {
    for (const fabric::DeviceView::Device& device : view.devices)
        stats_.add_port(device.adapter, device.name);
    links_.listen(membership_.listener());
    daemon_.watch();
}

Engine::~Engine() {
    for (auto& [guid, port] : ports_) port.stop();
    thread_.stop();
    fabric::Counters all;
    for (const fabric::PortRecord& port : stats_.process().ports) all += port.counters;
    using enum fabric::Counter;
    all[stray] += all[bad_qkey];
    if (all[malformed] + all[bad_icrc] + all[stray] + all[unsent] == 0) return;
    try {
        os::note(os::text("softhca: dropped frames: ", all[malformed], " malformed, ",
                          all[bad_icrc], " with a bad ICRC, ", all[stray], " stray, ", all[unsent],
                          " unsent"));
    } catch (const std::bad_alloc&) {
        // The same figures are in the counters.
    }
}

// Stepping

void Engine::start_thread() {
    if (thread_.has_started() || clock_.is_manual()) return;
    if (fact_sources_ != nullptr) {
        waits_.emplace(membership_, object_lock_, poller_,
                       [this]() REQUIRES(the_object_lock) { return gather_facts(); });
    }
    thread_.start("softhca", [this](Time deadline) { return step(wait(deadline)); });
}

bool Engine::wait(Time deadline) {
    bool was_woken = false;
    poller_.wait(timeout_until(deadline, now()), [&](int descriptor) {
        was_woken = true;
        if (descriptor == thread_.waker().descriptor()) return thread_.waker().clear();
        if (descriptor == config_waker_.descriptor()) {
            next_config_update_ = transport::at_once;
            return config_waker_.clear();
        }
        if (waits_ && waits_->handle(descriptor)) return;
        if (!daemon_.has_hung_up(descriptor)) return links_.handle(descriptor);
        const SharedObjectLock lock(object_lock_);
        daemon_.start_rejoining();
    });
    return was_woken;
}

Time Engine::step(bool was_woken) {
    thread_.set_sleep_deadline(transport::at_once);
    return std::min(
        {update_config_if_due(), links_.resume_listeners(now()), progress_.step(was_woken)});
}

Time Engine::update_config_if_due() {
    if (next_config_update_ == transport::never || next_config_update_ > now())
        return next_config_update_;
    const std::uint64_t config_generation = membership_.config_generation();
    next_config_update_ = now() + 1s;  // for another try, if this one throws
    {
        const SharedObjectLock lock(object_lock_);
        rx_.drain();  // frames that have arrived are delivered before a fault puts QPs into error
    }
    try {
        next_config_update_ = config_handler_();
        stats_.process().applied_generation = config_generation;
    } catch (const std::exception& error) {
        os::warn_of("softhca: ", error);  // traffic continues under the old configuration
    }
    return next_config_update_;
}

Facts Engine::gather_facts() {
    Facts facts;
    qps_.for_each([&](PacketHandler& qp) REQUIRES(the_object_lock) { qp.add_facts(facts); });
    fact_sources_->add_to(facts);
    return facts;
}

// QPs

void Engine::reserve_qpn() {
    if (!thread_.has_started()) update_config_if_due();  // no thread has applied the changes
    ExclusiveObjectLock lock(object_lock_);
    start_thread();
    if (!qps_.needs_numbers()) return;
    lock.unlock();  // so that traffic goes on while we wait for the daemon
    const std::uint32_t first = membership_.lease_block();
    daemon_.watch();
    lock.lock();
    stats_.add_block(first);
    qps_.add_block(first);
    std::vector<PortManager*> ports;
    ports.reserve(ports_.size());
    for (auto& [guid, port] : ports_) ports.push_back(&port);
    lock.unlock();
    for (PortManager* port : ports) port->borrow_socket();
}

void Engine::remove_qp(std::uint32_t qpn, std::unique_ptr<TimeWaitQp> time_wait) {
    for (; !time_waits_.empty() && time_waits_.front().end < now(); time_waits_.pop_front())
        qps_.remove(time_waits_.front().qpn);
    if (!time_wait) return qps_.remove(qpn);
    time_waits_.push_back({now() + 2s, qpn, std::move(time_wait)});
    qps_.replace(qpn, time_waits_.back().qp.get());
}

void Engine::finish_accesses() {
    qps_.for_each([](PacketHandler& qp) REQUIRES(the_object_lock) { qp.finish_accesses(); });
    progress_.hand_over_backlog();
}

void Engine::keep_order_of_qps(std::uint32_t qpn) {
    const std::uint32_t previous = latest_qpn_.exchange(qpn);
    if (PacketHandler* qp = previous != qpn ? qps_.find(previous) : nullptr)
        qp->finish_deferred_work();
}

void Engine::receive_arrivals(SharedObjectLock& lock) {
    lock.unlock();  // the progress thread needs the lock exclusively to open a new ring
    links_.await_new_rings();
    lock.lock();
    rx_.drain();
    progress_.hand_over_backlog();
}

void Engine::attach(const transport::IpAddress& group, std::uint64_t port_guid, PacketHandler& qp) {
    if (groups_.attach(group, port_guid, qp) && port_guid != 0)
        ports_.at(port_guid).change_group(group, true);
}

void Engine::detach(const transport::IpAddress& group, std::uint64_t port_guid, PacketHandler& qp) {
    if (groups_.detach(group, port_guid, qp) && port_guid != 0)
        ports_.at(port_guid).change_group(group, false);
}

void Engine::await_groups(std::uint64_t port_guid) {
    SharedObjectLock lock(object_lock_);
    const PortManager& port = ports_.at(port_guid);
    lock.unlock();
    port.await_groups();
}

// Network ports

void Engine::open(const fabric::Adapter& adapter, PortState& state,
                  PortManager::KeeperOptions keeper) {
    if (!adapter.has_port()) return;
    const os::LockGuard control(control_);
    if (!membership_.relay_listener()) membership_.listen_for_relays();
    ExclusiveObjectLock lock(object_lock_);
    links_.listen(membership_.relay_listener());
    PortManager& port = ports_.try_emplace(adapter.guid, *this, adapter, state).first->second;
    lock.unlock();
    port.start(std::move(keeper));
}

OwnedPort& Engine::add_port(std::unique_ptr<OwnedPort> added) {
    const std::uint64_t guid = added->adapter.guid;
    added->listener = os::listen_in(membership_.folder().state(), fabric::port_socket_name(guid));
    const ExclusiveObjectLock lock(object_lock_);
    stats_.add_port(added->adapter, "");
    OwnedPort& owned = *owned_ports_.emplace_back(std::move(added));
    add_links(owned, transmitter_for(*owned.port));
    links_.listen(owned.listener, &owned);
    return owned;
}

OwnedPort& Engine::add_borrowed_port(std::unique_ptr<OwnedPort> added, os::Mapping ack_slot) {
    const ExclusiveObjectLock lock(object_lock_);
    TxQueue* ring = tx_.find_parallel({.port_guid = added->adapter.guid});
    OwnedPort& port = *owned_ports_.emplace_back(std::move(added));
    try {
        add_links(port,
                  with_delayed_acks(transmitter_for(*port.port), std::move(ack_slot), clock_));
    } catch (const std::exception&) {
        remove_port(port);
        throw;
    }
    if (ring != nullptr) {
        poller_.forget(ring->doorbell.descriptor());
        tx_.remove(*ring);
    }
    return port;
}

void Engine::add_links(OwnedPort& port, std::unique_ptr<Transmitter> transmitter) {
    port.tx_queue = &tx_.add({.port_guid = port.adapter.guid}, std::move(transmitter));
    rx_.add_port(receiver_for(*port.port, poller_), port);
    start_thread();  // ARP and neighbour discovery need answers even if the process has no QP
    thread_.wake_now();
}

void Engine::remove_borrowed_port(OwnedPort& port) {
    const ExclusiveObjectLock lock(object_lock_);
    remove_port(port);
}

void Engine::remove_port(OwnedPort& port) {
    poller_.forget(port.port->descriptor());
    if (RxQueue* queue = rx_.find(port.port->descriptor())) rx_.remove(*queue);
    if (port.tx_queue != nullptr) tx_.remove(*port.tx_queue);
    std::erase_if(owned_ports_, [&](const auto& one) { return one.get() == &port; });
}

bool Engine::has_qp_numbers() {
    const SharedObjectLock lock(object_lock_);
    return qps_.has_numbers();
}

void Engine::send_through(const OwnedPort& port, transport::Bytes frame) {
    // A disconnect must not overtake the acknowledgements that were sent before it.
    links_.await_new_rings();
    const SharedObjectLock lock(object_lock_);
    rx_.drain(&port);
    if (tx_.send(*port.tx_queue, {&frame, 1}) == 0)
        stats_.count(port.adapter.guid, fabric::Counter::unsent);
    progress_.hand_over_backlog();
}

// Shutting down

void Engine::finish_acknowledging() {
    // A thread in the middle of a burst acknowledges it before it releases the lock. The wait is
    // bounded, since that may be this very thread, if it exits from a signal handler.
    ExclusiveObjectLock lock(object_lock_, std::defer_lock);
    if (!lock.try_lock_for(100ms)) return;
    finish_accesses();
    tx_.serve();
    const bool may_be_lost = expects_loss_ || tx_.has_used_port();
    lock.unlock();
    // Long enough for a peer with the customary time-out of 67 ms to retransmit.
    if (may_be_lost) std::this_thread::sleep_for(150ms);
}

void Engine::abandon() {
    thread_.disown();
    daemon_.disown();
    qps_.for_each([](PacketHandler& qp) REQUIRES(the_object_lock) { qp.abandon(); });
    for (auto& [guid, port] : ports_) port.disown();
    // DPDK's memory is shared with the parent, so even closing its port would disturb the parent.
    for (const auto& owned : owned_ports_) {
        if (owned->adapter.link == fabric::LinkKind::dpdk) std::ignore = owned->port.release();
    }
}

}  // namespace softhca::device
