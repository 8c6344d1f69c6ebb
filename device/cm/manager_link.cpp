// The manager's tie to the daemon, and how it survives the daemon's death and the program's forks.

#include <boost/container/small_vector.hpp>
#include <unistd.h>

#include <chrono>
#include <exception>
#include <thread>

#include "device/cm/manager.hpp"
#include "os/log.hpp"

namespace softhca::device::cm {
namespace {

/// Every synchronous id has a channel of its own, so the next one often follows at once.
constexpr std::chrono::milliseconds thread_linger{100};
constexpr std::chrono::milliseconds pause_for_memory{20};

}  // namespace

void Manager::reach_daemon() {
    if (is_attaching_) {
        std::unique_lock lock(mutex_, std::adopt_lock);
        granted_->wait(lock, [this] { return !is_attaching_; });
        lock.release();
    }
    if (!link_) attach();
    if (is_thread_running_) return;
    thread_.emplace("softhca-cm", [this] { run_thread(); });
    is_thread_running_ = true;
}

void Manager::attach() {
    news_.reserve();
    const auto request = std::make_unique<Attach>();  // too large for a small stack
    request->process = process_;
    request->network_namespace = view_.network_namespace;
    for (const View::Device& device : view_.devices) {
        request->adapters.add(device.adapter);
        request->device_names.add(decltype(protocol::WantedDevice::name)::of(device.name));
    }
    const Capture* capture = attachment_.capture();
    for (const IpAddress& address : view_.local_addresses) request->local_addresses.add(address);
    const std::shared_ptr<const Fabric> fabric = fabric_;
    DaemonConnection daemon;
    std::exception_ptr failure;

    // Without the lock, which a fork and the progress thread need, and they must not wait with us.
    is_attaching_ = true;
    mutex_.unlock();
    try {
        with_retries([&] {
            if (!fabric || fabric->directory.is_stale()) {
                throw os::Error(ENODEV, "the fabric ", settings_.folder, " was taken down");
            }
            daemon = DaemonConnection(fabric->folder);
            daemon.call(*request, capture != nullptr ? capture->file().get() : -1);
            if (view_.test_log) daemon.call(LogStrikes{}, view_.test_log->file().get());
        });
    } catch (const std::exception&) {
        failure = std::current_exception();
    }
    mutex_.lock();
    is_attaching_ = false;
    granted_->notify_all();
    if (failure) std::rethrow_exception(failure);

    link_.emplace(std::move(daemon), poller());
    tell_faults();
}

void Manager::detach() {
    if (link_) poller().forget(link_->socket());
    link_.reset();
}

void Manager::run_thread() {
    std::unique_lock lock(mutex_);
    try {
        while (take_turn(lock)) continue;
    } catch (const std::exception& error) {
        os::warn_of("softhca: rdma_cm has stopped: ", error);
        if (!lock) lock.lock();
        try {
            ids_.for_each([this](Identifier& id) { lose(id); });
        } catch (const std::bad_alloc&) {
            // Even the events that would say so take memory.
        }
    }
    detach();
    has_news_ = false;
    poller_.reset();
    thread_->detach();
    is_thread_running_ = false;
}

bool Manager::take_turn(std::unique_lock<std::mutex>& lock) try {
    handle_news();
    std::optional<std::chrono::nanoseconds> limit;
    if (channels_.empty()) limit = thread_linger;
    os::Poller& descriptors = poller();
    boost::container::small_vector<int, 64> ready;
    lock.unlock();
    descriptors.wait(limit, [&](int descriptor) { ready.push_back(descriptor); });
    lock.lock();
    for (const int descriptor : ready) {
        const bool is_daemon = link_ && descriptor == link_->socket();
        is_daemon ? hear_daemon() : drop_if_closed(descriptor);
    }
    return !channels_.empty() || !ready.empty();
} catch (const std::bad_alloc&) {
    if (lock) lock.unlock();
    os::warn("softhca: rdma_cm waits for memory (see ulimit -v and -d)");
    std::this_thread::sleep_for(pause_for_memory);
    lock.lock();
    return true;
}

void Manager::hear_daemon() {
    if (!link_) return;
    link_->flush();
    const os::Transfer outcome = news_.receive(link_->socket());
    if (outcome == os::Transfer::closed) return recover();
    has_news_ = outcome == os::Transfer::done;
    handle_news();
}

// The daemon says nothing twice, so a message is kept until there is memory for its events.
void Manager::handle_news() {
    if (!has_news_) return;
    if (const auto grant = news_.as<Grant>()) handle(*grant);
    if (const auto request = news_.as<Request>()) handle(*request);
    if (const auto notice = news_.as<Notice>()) handle(*notice);
    has_news_ = false;
}

void Manager::recover() {
    detach();
    try {
        attach();
    } catch (const std::exception& error) {
        os::warn_of("softhca: rdma_cm has lost its device: ", error);
        return ids_.for_each([this](Identifier& id) { lose(id); });
    }
    ids_.for_each([this](Identifier& id) { restore(id); });
    tell_daemon(Restored{});
}

void Manager::restore(Identifier& id) {
    if (!id.is_known_to_daemon) return;
    if (id.port_holder != 0) tell_daemon(Reclaim{id.serial, id.port_holder, id.binding});
    if (id.claim) tell_daemon(*id.claim);

    switch (id.state) {
    case State::connecting:
    case State::replied:
    case State::requested:
    case State::accepted:
        return handle(
            Notice{.id = id.serial, .type = EventType::unreachable, .status = -ECONNRESET});
    case State::established:
        if (id.keepsake && !id.has_disconnected) {
            return tell_daemon(Resume{id.serial, id.binding.guid, *id.keepsake});
        }
        end_connection(id);
        [[fallthrough]];
    case State::time_wait: return end_time_wait(id);
    default: return;
    }
}

// The daemon keeps these requests until the parent has gone, and forgets those for ports that the
// parent gives up first. So a child that merely tidies up takes nothing away.
void Manager::inherit() {
    if (!std::exchange(has_inheritance_, false)) return;
    drop_closed_channels();
    const auto is_inherited = [](const Identifier& id) {
        return id.port_holder != 0 && !id.is_known_to_daemon;
    };
    bool has_any = false;
    ids_.for_each([&](const Identifier& id) { has_any |= is_inherited(id); });
    if (has_any) reach_daemon();
    ids_.for_each([&](Identifier& id) {
        if (!is_inherited(id)) return;
        id.is_known_to_daemon = true;
        tell_daemon(Reclaim{id.serial, id.port_holder, id.binding});
    });
}

void Manager::daemonise() {
    if (getpid() != pid_) return;  // a child of vfork, which has our memory but is not us
    const std::lock_guard lock(mutex_);
    is_daemonising_ = has_inheritance_;
    inherit();
}

void Manager::after_fork_in_child() noexcept {
    const std::lock_guard lock(mutex_, std::adopt_lock);
    if (thread_) thread_->disown();
    is_thread_running_ = is_attaching_ = has_news_ = false;
    // Without detach(), since the parent goes on using the same epoll set.
    link_.reset();
    poller_.reset();
    // Destroying it would wait for the parent's threads.
    std::construct_at(&granted_, std::in_place);
    random_.seed(random_() + static_cast<unsigned>(getpid()));
    process_ = random_();
    pid_ = getpid();

    for (const auto& [inode, channel] : channels_) channel->disown_events();
    ids_.for_each([this](Identifier& id) {
        id.is_known_to_daemon = false;
        id.claim.reset();
        id.unread_requests = 0;
        id.held_events.clear();
        if (id.state > State::route_resolved) {
            id.state = State::closed;
            id.port_holder = 0;
        }
        has_inheritance_ |= id.port_holder != 0;
    });

    // The classic way to daemonise forks once more after setsid.
    if (!std::exchange(is_daemonising_, false)) return;
    try {
        inherit();
    } catch (const std::exception& error) {
        os::warn(error.what());
    }
}

}  // namespace softhca::device::cm
