#include "device/cm/manager.hpp"

#include <boost/container/small_vector.hpp>

#include "device/cm/id_facts.hpp"
#include "os/log.hpp"

namespace softhca::device::cm {

using namespace std::chrono_literals;
using fabric::Freedom;
using End = ChaosPause::End;

Manager::Manager(ProcessState& process_state, RandomSource random)
    : random_(std::move(random)),
      daemon_(process_state, random_),
      handler_(process_state, daemon_, ids_),
      accept_pause_(process_state.chaos(), Freedom::early_message, End::passive, 25ms),
      confirm_pause_(process_state.chaos(), Freedom::early_message, End::active, 25ms),
      // This one outlasts the first, so that the program can poll the message before the event.
      established_pause_(process_state.chaos(), Freedom::late_established, End::passive, 50ms),
      facts_(process_state.fact_sources(), [this](Facts& facts) {
          const os::LockGuard lock(cm_mutex);
          add_facts(ids_, facts);
      }) {}

os::Descriptor Manager::open_channel() {
    const os::LockGuard lock(cm_mutex);
    if (!is_thread_running_) drop_closed_channels();
    daemon_.open_fabric(!ids_.channels().empty());
    return ids_.add_channel(poller());
}

std::shared_ptr<Channel> Manager::begin_command(ino_t pipe) {
    std::shared_ptr<Channel> channel = ids_.channel_of(pipe);
    is_daemonising_ = false;
    if (channel->is_inherited()) inherit_ports();
    return channel;
}

void Manager::note_condition(const fabric::Adapter& adapter, const fabric::Condition& before,
                             const fabric::Condition& now) {
    const os::LockGuard lock(cm_mutex);
    daemon_.report(
        {adapter.guid, now.address.value_or(IpAddress{}), now.is_port_down, now.is_removed});
    for (auto& [handle, id] : ids_.all()) {
        if (id.binding.guid != adapter.guid || id.has_lost_device) continue;
        if (now.is_removed) handler_.remove_device(id);
        if (!now.is_removed && now.address != before.address) id.post({EventType::address_change});
    }
}

// The thread

os::Poller& Manager::poller() {
    if (!poller_) {
        poller_.emplace();
        for (const auto& [pipe, channel] : ids_.channels()) poller_->watch(channel->writer());
    }
    return *poller_;
}

void Manager::drop_closed_channels() {
    poller().wait(0ns, [&](int ready) REQUIRES(cm_mutex) { ids_.drop_if_closed(ready, *poller_); });
}

void Manager::ensure_connected() {
    message_.reserve();
    daemon_.connect().watch(poller());  // poller() runs second: the thread may end meanwhile
    if (!is_thread_running_) thread_.emplace("softhca-cm", [this] { run_thread(); });
    is_thread_running_ = true;
}

void Manager::run_thread() {
    const os::LockGuard lock(cm_mutex);
    try {
        while (step()) continue;
    } catch (const std::exception& error) {
        os::warn_of("softhca: rdma_cm has stopped: ", error);
        try {
            for (auto& [handle, id] : ids_.all()) handler_.fail(id);
        } catch (const std::bad_alloc&) {
            // There is no memory even for the events that would tell the program.
        }
    }
    daemon_.disconnect();
    poller_.reset();
    thread_->detach();
    is_thread_running_ = has_message_ = false;
}

bool Manager::step() try {
    if (has_message_) handle_message();
    has_message_ = false;

    // The thread stays a moment after the last channel has closed. Every synchronous id has a
    // channel of its own, so the next one often follows at once.
    std::optional<std::chrono::nanoseconds> timeout;
    if (ids_.channels().empty()) timeout = 100ms;
    os::Poller& descriptors = poller();
    boost::container::small_vector<int, 64> ready;
    {
        const Unlocked unlocked;
        descriptors.wait(timeout, [&](int descriptor) { ready.push_back(descriptor); });
    }
    for (const int descriptor : ready) {
        if (descriptor != daemon_.socket()) {
            ids_.drop_if_closed(descriptor, descriptors);
            continue;
        }
        const os::Transfer outcome = daemon_.receive(message_);
        has_message_ = outcome == os::Transfer::done;  // the next step handles it
        if (outcome == os::Transfer::closed) reconnect();
    }
    return !ids_.channels().empty() || !ready.empty();
} catch (const std::bad_alloc&) {
    const Unlocked unlocked;
    os::warn("softhca: rdma_cm waits for memory (see ulimit -v and -d)");
    std::this_thread::sleep_for(20ms);
    return true;
}

void Manager::handle_message() {
    const auto event = message_.as<ipc::CmEvent>();
    if (event && event->type == EventType::established) {
        const CmId* id = ids_.find_by_serial(event->id);
        if (id != nullptr && id->state == State::accepted) established_pause_();
    }
    handler_.handle(message_);
}

void Manager::reconnect() {
    try {
        ensure_connected();
    } catch (const std::exception& error) {
        os::warn_of("softhca: rdma_cm has lost its device: ", error);
        for (auto& [handle, id] : ids_.all()) handler_.fail(id);
        return;
    }
    for (auto& [handle, id] : ids_.all()) handler_.restore(id);
    daemon_.send(ipc::Restored{});
}

// Forks

// The daemon grants these requests only when the parent has gone, and forgets those for ports that
// the parent releases first. A child that merely cleans up therefore takes nothing from its parent.
void Manager::inherit_ports() {
    if (!std::exchange(has_inherited_ports_, false)) return;
    drop_closed_channels();
    const auto is_inherited = [](const auto& entry) {
        return entry.second.port_holder != 0 && !entry.second.is_known_to_daemon;
    };
    if (std::ranges::any_of(ids_.all(), is_inherited)) ensure_connected();
    for (auto& entry : ids_.all()) {
        if (!is_inherited(entry)) continue;
        CmId& id = entry.second;
        id.is_known_to_daemon = true;
        daemon_.send(ipc::Rebind{id.serial, id.port_holder, id.binding});
    }
}

void Manager::daemonise() {
    if (getpid() != pid_) return;  // a child of vfork, which shares this memory with its parent
    const os::LockGuard lock(cm_mutex);
    is_daemonising_ = has_inherited_ports_;
    inherit_ports();
}

void Manager::after_fork_in_child() noexcept try {
    if (thread_) thread_->disown();
    is_thread_running_ = has_message_ = false;
    daemon_.reset_in_child();
    poller_.reset();
    pid_ = getpid();

    for (const auto& [pipe, channel] : ids_.channels()) channel->disown_events();
    for (auto& [handle, id] : ids_.all()) {
        id.is_known_to_daemon = false;
        id.pending_bind.reset();
        id.unread_requests = 0;
        id.held_events.clear();
        if (id.state > State::route_resolved) {  // connections stay with the parent
            id.state = State::closed;
            id.port_holder = 0;
        }
        has_inherited_ports_ |= id.port_holder != 0;
    }
    // The classic way to daemonise forks once more after setsid.
    if (std::exchange(is_daemonising_, false)) inherit_ports();
} catch (const std::exception& error) {
    os::warn(error.what());
}

}  // namespace softhca::device::cm
