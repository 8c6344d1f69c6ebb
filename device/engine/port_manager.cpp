#include "device/engine/port_manager.hpp"

#include <unistd.h>

#include <shared_mutex>
#include <thread>

#include "device/engine/engine.hpp"
#include "device/port/ownership.hpp"
#include "device/port/port_link.hpp"
#include "os/log.hpp"

namespace softhca::device {

using namespace std::chrono_literals;
using std::chrono::steady_clock;

/// More MADs than this wait for the daemon only in a flood.
constexpr std::size_t most_waiting_frames = 4096;

PortShare::PortShare(Engine& engine, const Adapter& adapter, PortState& state)
    : engine_(engine), adapter_(adapter), state_(state) {}

void PortShare::start(Post post) {
    on_dismissal_ = std::move(post.on_dismissal);
    warnings_ = std::move(post.warnings);
    if (post.lock) take(std::move(post.lock));
    if (gate_ == nullptr) {
        await_owner(engine_.membership().folder(), adapter_,
                    std::bind_front(&PortShare::take, this));
    }
    dial();
    thread_.emplace("softhca-port", [this] { run(); });
}

void PortShare::stop() {
    if (!thread_) return;
    is_stopping_ = true;
    alarm_.ring();
    thread_.reset();
    if (gate_ != nullptr) count_losses();
}

void PortShare::disown() {
    if (thread_) thread_->disown();
    thread_.reset();
}

void PortShare::take(os::Descriptor lock) {
    if (adapter_.is_exclusive == 0 && !on_dismissal_) {
        return start_keeper(engine_.membership().folder(), adapter_, std::move(lock));
    }
    const auto take_management = [this](transport::Bytes frame) {
        return frames_.post(protocol::ManagementFrame::of(frame), most_waiting_frames);
    };
    gate_ = &engine_.add_gate(
        std::make_unique<Gate>(adapter_, std::move(lock), open_port(adapter_), take_management));
}

// From other threads

void PortShare::change_group(const transport::IpAddress& group, bool is_joined) {
    group_changes_.post({.group = group, .is_joined = is_joined, .serial = ++last_serial_});
}

void PortShare::await_groups() const {
    const std::uint64_t serial = last_serial_;
    const auto deadline = steady_clock::now() + 1s;
    while (confirmed_serial_ < serial && steady_clock::now() < deadline) {
        std::this_thread::sleep_for(100us);
    }
}

// On its own thread

void PortShare::run() {
    for (Pause pause = 0s; !is_stopping_;) {
        try {
            poller_.wait(pause, [](int) {});
            alarm_.silence();
            const std::lock_guard control(engine_.control());
            pause = attend();
        } catch (const std::exception& error) {
            fail(error.what());
            pause = 1s;
        }
    }
}

PortShare::Pause PortShare::attend() {
    hear_daemon();
    if (!daemon_) dial();
    forward_mail();
    if (gate_ == nullptr && status_.has_owner == 0) {
        const FabricFolder& folder = engine_.membership().folder();
        if (os::Descriptor lock = lock_port(folder, adapter_)) take(std::move(lock));
        if (gate_ == nullptr) return 20ms;
    }
    if (gate_ == nullptr) return std::nullopt;
    if (steady_clock::now() >= next_report_) report_status();
    if (warnings_) forward_warnings();
    return next_report_ - steady_clock::now();
}

void PortShare::dial() {
    const Membership& membership = engine_.membership();
    with_retries([&] {
        if (membership.is_stale()) throw os::Error(ENODEV, "the fabric was taken down");
        DaemonConnection connection(membership.folder());
        const auto status = connection.call(protocol::UsePort{adapter_, on_dismissal_ != nullptr});
        daemon_.emplace(std::move(connection), poller_);
        note(status);
    });
    for (const auto& group : own_groups_) daemon_->send(protocol::GroupChange{group, 1});
    if (gate_ == nullptr) return;
    status_ = {};  // which this daemon has yet to hear
    report_status();
}

void PortShare::hear_daemon() {
    if (daemon_) daemon_->flush();
    for (Message message; daemon_;) {
        const os::Transfer outcome = message.receive(daemon_->socket());
        if (outcome == os::Transfer::would_block) return;
        if (outcome == os::Transfer::closed) {
            poller_.forget(daemon_->socket());
            return daemon_.reset();
        }
        if (const auto status = message.as<protocol::PortStatus>()) note(*status);
        if (const auto done = message.as<protocol::GroupChanged>()) {
            confirmed_serial_ = std::max(confirmed_serial_.load(), done->serial);
        }
        if (const auto warning = message.as<protocol::PortWarning>())
            os::warn(warning->lines.view());
        if (gate_ == nullptr) continue;
        if (const auto change = message.as<protocol::GroupChange>()) apply(*change);
        if (const auto frame = message.as<protocol::ManagementFrame>()) {
            engine_.send_through(*gate_, frame->bytes.items());
        }
        if (message.as<protocol::Dismissal>() && on_dismissal_) on_dismissal_();
    }
}

// A port between two owners is not down: the next one is on its way, or fail() will say otherwise.
void PortShare::note(const protocol::PortStatus& status) {
    if (gate_ != nullptr) return;
    status_ = status;
    if (status.has_owner == 0) return;
    has_failed_ = false;
    const std::shared_lock tables(engine_.tables());
    state_.update(status);
}

void PortShare::apply(const protocol::GroupChange& change) try {
    if (change.is_joined == 0) {
        if (port_groups_.erase(change.group) > 0) gate_->port->leave(change.group);
    } else if (!port_groups_.contains(change.group)) {
        gate_->port->join(change.group);
        port_groups_.insert(change.group);
    }
    daemon_->send(protocol::GroupChanged{change.asker, change.serial});
} catch (const os::Error& error) {
    os::warn(os::text("softhca: ", error.what()));
}

void PortShare::forward_mail() {
    for (const protocol::GroupChange& change : group_changes_.take_all()) {
        if (change.is_joined != 0) own_groups_.insert(change.group);
        if (change.is_joined == 0) own_groups_.erase(change.group);
        daemon_->send(change);
    }
    for (const protocol::ManagementFrame& frame : frames_.take_all()) {
        if (daemon_->backlog() < most_waiting_frames) {
            daemon_->send(frame);
        } else {
            ++gate_->dropped_frames;
            engine_.board().count(adapter_.guid, Counter::missed);
        }
    }
}

void PortShare::forward_warnings() {
    protocol::PortWarning warning;
    auto& text = warning.lines.characters;
    const ssize_t size = read(warnings_.get(), text.data(), text.size());
    if (size <= 0) return;
    if (text[size - 1] == '\n') text[size - 1] = '\0';
    daemon_->send(warning);
}

void PortShare::report_status() {
    next_report_ = steady_clock::now() + 100ms;
    const bool has_carrier = gate_->port->is_up();
    const std::uint32_t path_mtu = path_mtu_of(*gate_->port);
    const bool is_up = has_carrier && path_mtu >= transport::min_mtu;
    if (std::exchange(was_up_, is_up) && !is_up) ++downs_seen_;
    count_losses();
    const protocol::PortStatus status{.path_mtu = std::max(path_mtu, transport::min_mtu),
                                      .has_owner = 1,
                                      .is_up = is_up,
                                      .dropped_frames = gate_->dropped_frames,
                                      .link_losses = std::max(downs_seen_, losses_.carriers)};
    if (std::exchange(status_, status) != status) daemon_->send(status);
    has_failed_ = false;
    const std::shared_lock tables(engine_.tables());
    state_.update(status);
}

void PortShare::count_losses() {
    const PortLosses before = std::exchange(losses_, gate_->port->losses());
    // A driver's counts may start again when its port does.
    const auto count = [&](Counter which, std::uint64_t earlier, std::uint64_t now) {
        engine_.board().count(adapter_.guid, which, now - std::min(now, earlier));
    };
    count(Counter::missed, before.missed, losses_.missed);
    count(Counter::unsent, before.unsent, losses_.unsent);
}

void PortShare::fail(std::string_view why) {
    if (on_dismissal_) return on_dismissal_();
    if (!std::exchange(has_failed_, true)) {
        os::warn(os::text("softhca: the port of ", adapter_.gids[1], ": ", why));
    }
    const std::shared_lock tables(engine_.tables());
    if (gate_ == nullptr) state_.set_link(false);
}

}  // namespace softhca::device
