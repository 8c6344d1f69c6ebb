#include "device/engine/port_manager.hpp"

#include <boost/container/small_vector.hpp>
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

/// A program that owns the port does not, since it may be stopped or end at any time.
static bool lends_sockets(const fabric::Adapter& adapter) {
    return adapter.link == fabric::LinkKind::udp && adapter.is_exclusive == 0;
}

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
    borrow_socket();
    thread_.start("softhca-port", std::bind_front(&PortManager::step, this));
}

void PortManager::stop() {
    if (thread_.stop()) count_losses();
}

void PortManager::take_ownership(os::Descriptor lock) {
    if (adapter_.is_exclusive == 0 && !keeper_.on_release) {
        end_loan();  // the new keeper cannot bind while a socket of the last one is open
        return start_keeper(engine_.membership().folder(), adapter_, std::move(lock));
    }
    if (!lends_sockets(adapter_)) {
        owned_ = &engine_.add_port(wrap(open_port(adapter_, engine_.clock()), std::move(lock)));
        return;
    }
    SocketGroup sockets(find_local_address(adapter_.gids[1]));
    owned_ = &engine_.add_port(wrap(open_port(sockets, engine_.clock()), std::move(lock)));
    lender_.emplace(std::move(sockets), engine_.membership(), adapter_.guid, poller_,
                    [this](transport::Bytes frame) { engine_.send_through(*owned_, frame); });
}

std::unique_ptr<OwnedPort> PortManager::wrap(std::unique_ptr<NetworkPort> port,
                                             os::Descriptor lock) {
    return std::make_unique<OwnedPort>(adapter_, std::move(lock), std::move(port),
                                       std::bind_front(&PortManager::queue_mad, this));
}

// Borrowing a socket. A process that gets none has its frames relayed by the keeper.

void PortManager::borrow_socket() {
    request_socket();
    const auto is_settled = [this] {
        serve_loan();
        return !loan_ || loan_->is_answered();
    };
    os::poll_until(is_settled, 100us, 1s);
}

void PortManager::request_socket() try {
    if (!lends_sockets(adapter_) || !engine_.has_qp_numbers()) return;
    if (!loan_) {
        loan_.emplace(engine_.membership(), adapter_, engine_.clock());
        poller_.watch(loan_->descriptor());
    }
    loan_->request();
} catch (const std::exception&) {
    end_loan();
}

void PortManager::serve_loan() try {
    SocketLoan::Grant grant;
    if (!loan_ || !loan_->receive(grant)) return end_loan();
    if (!grant.port) return;
    borrowed_ = &engine_.add_borrowed_port(wrap(std::move(grant.port)), std::move(grant.ack_slot));
    thread_.waker().wake();  // to count its losses from now on
} catch (const std::exception&) {
    end_loan();
}

void PortManager::end_loan() {
    if (borrowed_ != nullptr) {
        count_losses();
        losses_ = {};
        engine_.remove_borrowed_port(*std::exchange(borrowed_, nullptr));
    }
    if (loan_) poller_.forget(loan_->descriptor());
    loan_.reset();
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
    boost::container::small_vector<int, 8> ready;
    poller_.wait(timeout_until(deadline, engine_.now()), [&](int one) { ready.push_back(one); });
    thread_.waker().clear();
    const os::LockGuard control(engine_.control());
    if (lender_) {
        for (const int descriptor : ready) lender_->handle(descriptor);
    }
    serve_loan();
    receive_messages();
    if (daemon_.socket() < 0) connect();
    forward_pending();
    if (owned_ == nullptr && status_.has_owner == 0) {
        const fabric::FabricFolder& folder = engine_.membership().folder();
        if (os::Descriptor lock = lock_port(folder, adapter_)) take_ownership(std::move(lock));
        if (owned_ == nullptr) return engine_.now() + 20ms;
    }
    if (owned_ == nullptr && borrowed_ == nullptr) return transport::never;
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
            if (lender_) lender_->send_delayed_acks();  // a disconnect must not overtake them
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
    update_state();
    if (!loan_) request_socket();
}

void PortManager::update_state() {
    has_failed_ = false;
    fabric::protocol::PortStatus status = status_;
    if (borrowed_ != nullptr) status.dropped_frames += borrowed_->dropped_frames;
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
            if (owned_ != nullptr) ++owned_->dropped_frames;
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
    if (owned_ == nullptr) {
        count_losses();
        if (status_.has_owner != 0) update_state();
        return;
    }
    if (lender_) lender_->send_delayed_acks();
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
    update_state();
}

void PortManager::count_losses() {
    const OwnedPort* port = owned_ != nullptr ? owned_ : borrowed_;
    if (port == nullptr) return;
    const PortLosses before = std::exchange(losses_, port->port->losses());
    if (lender_) losses_.missed += lender_->missed();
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
