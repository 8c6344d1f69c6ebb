#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <set>

#include "device/engine/gate.hpp"
#include "device/port/mailbox.hpp"
#include "device/port/port_state.hpp"
#include "fabric/ipc/daemon_link.hpp"
#include "os/thread.hpp"

namespace softhca::device {

class Engine;

/// A process's share in an adapter's port, as its owner or as one of its other users. It sees to
/// it that the port has an owner, and carries all that is not data: the link's state, multicast
/// groups, and frames for QP 1.
///
/// It has a thread of its own, since starting a port can take seconds. That works under the
/// engine's control mutex, which start()'s caller holds too.
class PortShare {
public:
    /// What makes the process a keeper.
    struct Post {
        os::Descriptor lock;
        os::Descriptor warnings;  ///< where its standard error can be read
        std::function<void()> on_dismissal;
    };

    PortShare(Engine& engine, const Adapter& adapter, PortState& state);
    PortShare(const PortShare&) = delete;
    ~PortShare() { stop(); }

    /// Returns once the port has an owner. After a failure it may be called again.
    void start(Post post);
    bool has_started() const { return thread_.has_value(); }

    /// The caller holds the tables' lock.
    void change_group(const transport::IpAddress& group, bool is_joined);
    /// Gives the owner a moment to make the changes asked for so far. The caller holds no lock.
    void await_groups() const;

    void stop();
    /// In a forked child.
    void disown();

private:
    using Pause = std::optional<std::chrono::nanoseconds>;

    void take(os::Descriptor lock);

    void run();
    /// Returns how soon it has more to do, unless woken.
    Pause attend();
    void dial();
    void hear_daemon();
    void note(const protocol::PortStatus& status);
    void apply(const protocol::GroupChange& change);
    void forward_mail();
    void forward_warnings();
    void report_status();
    void count_losses();
    void fail(std::string_view why);

    Engine& engine_;
    const Adapter adapter_;
    PortState& state_;
    std::function<void()> on_dismissal_;
    os::Descriptor warnings_;
    os::Poller poller_;
    os::Alarm alarm_{poller_};
    std::optional<DaemonLink> daemon_;
    protocol::PortStatus status_;  ///< as last heard, or as last reported
    std::chrono::steady_clock::time_point next_report_;
    bool has_failed_ = false;

    Gate* gate_ = nullptr;  ///< if this is the owner
    PortLosses losses_;     ///< as last counted
    bool was_up_ = false;
    std::uint64_t downs_seen_ = 0;                ///< for a link that keeps no count of its own
    std::set<transport::IpAddress> port_groups_;  ///< that the port has joined for anybody
    std::set<transport::IpAddress> own_groups_;

    Mailbox<protocol::ManagementFrame> frames_{alarm_};
    Mailbox<protocol::GroupChange> group_changes_{alarm_};
    std::atomic<std::uint64_t> last_serial_ = 0;
    std::atomic<std::uint64_t> confirmed_serial_ = 0;

    std::atomic<bool> is_stopping_ = false;
    std::optional<os::Thread> thread_;
};

}  // namespace softhca::device
