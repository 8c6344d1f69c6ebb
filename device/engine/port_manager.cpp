#include "device/engine/port_manager.hpp"

#include <unistd.h>

#include "device/engine/engine.hpp"
#include "device/port/ownership.hpp"
#include "device/port/port_link.hpp"
#include "os/log.hpp"
#include "os/sleep.hpp"

namespace softhca::device {

using namespace std::chrono_literals;

/// Limits the memory that a flood of MADs can take while they wait for the daemon.
constexpr std::size_t max_pending_frames = 4096;

PortManager::PortManager(Engine& engine, const fabric::Adapter& adapter, PortState& state)
    : engine_(engine),
      adapter_(adapter),
      state_(state),
      daemon_(engine.membership().fabric(), [this](fabric::DaemonConnection& daemon) {
          apply(daemon.call(fabric::protocol::UsePort{adapter_, keeper_.on_release != nullptr}));
      }) {}

void PortManager::start(KeeperOptions keeper) {
    if (thread_.has_started()) return;
    keeper_ = std::move(keeper);
    if (keeper_.lock) take_ownership(std::move(keeper_.lock));
    if (owned_ == nullptr) {
        await_owner(engine_.membership().folder(), adapter_,
                    std::bind_front(&PortManager::take_ownership, this));
    }
    connect();
    thread_.start("softhca-port", std::bind_front(&PortManager::step, this));
}

void PortManager::stop() {
    if (thread_.stop() && owned_ != nullptr) count_losses();
}

void PortManager::take_ownership(os::Descriptor lock) {
    if (adapter_.is_exclusive == 0 && !keeper_.on_release) {
        return start_keeper(engine_.membership().folder(), adapter_, std::move(lock));
    }
    owned_ = &engine_.add_port(
        std::make_unique<OwnedPort>(adapter_, std::move(lock), open_port(adapter_, engine_.clock()),
                                    std::bind_front(&PortManager::queue_mad, this)));
}

// From other threads

bool PortManager::queue_mad(transport::Bytes frame) {
    const os::LockGuard lock(pending_lock_);
    if (pending_frames_.size() >= max_pending_frames) return false;
    pending_frames_.push_back(fabric::protocol::ManagementFrame::of(frame));
    if (pending_frames_.size() == 1) thread_.waker().wake();
    return true;
}

void PortManager::change_group(const transport::IpAddress& group, bool is_joined) {
    const os::LockGuard lock(pending_lock_);
    pending_changes_.push_back({.group = group, .is_joined = is_joined, .serial = ++last_serial_});
    thread_.waker().wake();
}

void PortManager::await_groups() const {
    const std::uint64_t serial = last_serial_;
    os::poll_until([&] { return confirmed_serial_ >= serial; }, 100us, 1s);
}

// On the manager's thread

transport::Time PortManager::step(transport::Time deadline) try {
    poller_.wait(timeout_until(deadline, engine_.now()), [](int) {});
    thread_.waker().clear();
    const os::LockGuard control(engine_.control());
    receive_messages();
    if (daemon_.socket() < 0) connect();
    forward_pending();
    if (owned_ == nullptr && status_.has_owner == 0) {
        const fabric::FabricFolder& folder = engine_.membership().folder();
        if (os::Descriptor lock = lock_port(folder, adapter_)) take_ownership(std::move(lock));
        if (owned_ == nullptr) return engine_.now() + 20ms;
    }
    if (owned_ == nullptr) return transport::never;
    if (engine_.now() >= next_report_) report_status();
    if (keeper_.warnings) forward_warnings();
    return next_report_;
} catch (const std::exception& error) {
    fail(error.what());
    return engine_.now() + 1s;
}

void PortManager::connect() {
    daemon_.connect();
    daemon_.watch(poller_);
    for (const auto& group : process_groups_) daemon_.send(fabric::protocol::GroupChange{group, 1});
    if (owned_ == nullptr) return;
    status_ = {};  // so that the status is sent to this daemon, although it has not changed
    report_status();
}

void PortManager::receive_messages() {
    for (fabric::DaemonMessage message; daemon_.receive(message) == os::Transfer::done;) {
        if (const auto status = message.as<fabric::protocol::PortStatus>()) apply(*status);
        if (const auto done = message.as<fabric::protocol::GroupChanged>()) {
            confirmed_serial_ = std::max(confirmed_serial_.load(), done->serial);
        }
        if (const auto warning = message.as<fabric::protocol::PortWarning>())
            os::warn(warning->lines.view());
        if (owned_ == nullptr) continue;
        if (const auto change = message.as<fabric::protocol::GroupChange>()) apply(*change);
        if (const auto frame = message.as<fabric::protocol::ManagementFrame>()) {
            engine_.send_through(*owned_, frame->bytes.items());
        }
        if (message.as<fabric::protocol::ReleasePort>() && keeper_.on_release) keeper_.on_release();
    }
}

// A port that has no owner is not reported as down. Either a new owner is starting, or fail() runs.
void PortManager::apply(const fabric::protocol::PortStatus& status) {
    if (owned_ != nullptr) return;
    status_ = status;
    if (status.has_owner == 0) return;
    has_failed_ = false;
    const SharedObjectLock object_lock(engine_.object_lock());
    state_.update(status);
}

void PortManager::apply(const fabric::protocol::GroupChange& change) try {
    if (change.is_joined == 0) {
        if (port_groups_.erase(change.group) > 0) owned_->port->leave(change.group);
    } else if (!port_groups_.contains(change.group)) {
        owned_->port->join(change.group);
        port_groups_.insert(change.group);
    }
    daemon_.send(fabric::protocol::GroupChanged{change.client, change.serial});
} catch (const os::Error& error) {
    os::warn(os::text("softhca: ", error.what()));
}

void PortManager::forward_pending() {
    os::UniqueLock lock(pending_lock_);
    const auto changes = std::exchange(pending_changes_, {});
    const auto frames = std::exchange(pending_frames_, {});
    lock.unlock();
    for (const fabric::protocol::GroupChange& change : changes) {
        if (change.is_joined != 0) process_groups_.insert(change.group);
        if (change.is_joined == 0) process_groups_.erase(change.group);
        daemon_.send(change);
    }
    for (const fabric::protocol::ManagementFrame& frame : frames) {
        if (daemon_.backlog() < max_pending_frames) {
            daemon_.send(frame);
        } else {
            ++owned_->dropped_frames;
            engine_.stats().count(adapter_.guid, fabric::Counter::missed);
        }
    }
}

void PortManager::forward_warnings() {
    fabric::protocol::PortWarning warning;
    auto& text = warning.lines.characters;
    const ssize_t size = read(keeper_.warnings.get(), text.data(), text.size());
    if (size <= 0) return;
    if (text[size - 1] == '\n') text[size - 1] = '\0';
    daemon_.send(warning);
}

void PortManager::report_status() {
    next_report_ = engine_.now() + 100ms;
    const bool has_carrier = owned_->port->is_up();
    const std::uint32_t path_mtu = path_mtu_within(owned_->port->mtu());
    const bool is_up = has_carrier && path_mtu >= transport::min_mtu;
    if (std::exchange(was_up_, is_up) && !is_up) ++link_downs_;
    count_losses();
    const fabric::protocol::PortStatus status{
        .path_mtu = std::max(path_mtu, transport::min_mtu),
        .has_owner = 1,
        .is_up = is_up,
        .dropped_frames = owned_->dropped_frames,
        .link_losses = std::max(link_downs_, losses_.link_downs)};
    if (std::exchange(status_, status) != status) daemon_.send(status);
    has_failed_ = false;
    const SharedObjectLock object_lock(engine_.object_lock());
    state_.update(status);
}

void PortManager::count_losses() {
    const PortLosses before = std::exchange(losses_, owned_->port->losses());
    // A driver may reset its counters when the port restarts.
    const auto count = [&](fabric::Counter which, std::uint64_t earlier, std::uint64_t now) {
        engine_.stats().count(adapter_.guid, which, now - std::min(now, earlier));
    };
    count(fabric::Counter::missed, before.missed, losses_.missed);
    count(fabric::Counter::unsent, before.unsent, losses_.unsent);
}

void PortManager::fail(std::string_view why) {
    if (keeper_.on_release) return keeper_.on_release();
    if (!std::exchange(has_failed_, true)) {
        os::warn(os::text("softhca: the port of ", adapter_.gids[1], ": ", why));
    }
    const SharedObjectLock object_lock(engine_.object_lock());
    if (owned_ == nullptr) state_.set_link(false);
}

}  // namespace softhca::device
