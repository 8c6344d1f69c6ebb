#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <set>

#include "device/engine/loop_thread.hpp"
#include "device/engine/owned_port.hpp"
#include "device/port/port_state.hpp"
#include "device/port/socket_lender.hpp"
#include "device/port/socket_loan.hpp"
#include "fabric/ipc/daemon_client.hpp"

namespace softhca::device {

class Engine;

/// A process's control path for one adapter's network port, whether it owns the port or only uses
/// it. It makes sure that the port has an owner. By way of the daemon, it exchanges all that is not
/// data: the link's state, multicast groups, and frames for QP 1. On a UDP port, the keeper's
/// manager lends sockets, and each user's manager borrows one.
///
/// It has a thread of its own, since starting a port can take seconds. The engine's control mutex
/// guards the members that are neither atomic nor guarded otherwise.
class PortManager {
public:
    /// Only the keeper passes these.
    struct KeeperOptions {
        os::Descriptor lock;               ///< the port's file lock
        os::Descriptor warnings;           ///< a pipe from the keeper's standard error
        std::function<void()> on_release;  ///< called when the keeper should exit
    };

    PortManager(Engine& engine, const fabric::Adapter& adapter, PortState& state);
    ~PortManager() { stop(); }

    /// Returns once the port has an owner. After a success, further calls do nothing.
    void start(KeeperOptions keeper);

    /// Has the frames for all the process's QP numbers come to a socket of its own, if the port has
    /// one to lend. Waits for a second at most. The caller holds the control mutex.
    void borrow_socket() EXCLUDES(the_object_lock);

    /// Asks the port's owner to join or leave a multicast group.
    void change_group(const transport::IpAddress& group, bool is_joined) REQUIRES(the_object_lock);
    /// Waits, for a second at most, until the owner has confirmed the changes asked for so far.
    void await_groups() const EXCLUDES(the_object_lock);

    void stop();
    /// For a forked child, which has this object but not the thread.
    void disown() { thread_.disown(); }

private:
    /// Opens the port in this process, or starts a keeper for it.
    void take_ownership(os::Descriptor lock);
    /// Queues a received frame for the daemon, from any thread. Returns false if there is no room.
    bool queue_mad(transport::Bytes frame);

    std::unique_ptr<OwnedPort> wrap(std::unique_ptr<NetworkPort> port, os::Descriptor lock = {});

    void request_socket();
    void serve_loan();
    void end_loan();

    /// Waits until `deadline` at most, does all that is due, and returns the next deadline.
    transport::Time step(transport::Time deadline);
    void connect();
    void receive_messages();
    void apply(const fabric::protocol::PortStatus& status);
    void apply(const fabric::protocol::GroupChange& change);
    void forward_pending();
    void forward_warnings();
    void report_status();
    void update_state();
    void count_losses();
    void fail(std::string_view why);

    Engine& engine_;
    const fabric::Adapter adapter_;
    PortState& state_;
    KeeperOptions keeper_;
    os::Poller poller_;
    fabric::DaemonClient daemon_;
    fabric::protocol::PortStatus status_;  ///< as last received, or as last reported
    transport::Time next_report_;
    bool has_failed_ = false;

    OwnedPort* owned_ = nullptr;  ///< null unless this process is the owner
    std::optional<SocketLender> lender_;
    std::optional<SocketLoan> loan_;
    OwnedPort* borrowed_ = nullptr;  ///< null unless the loan has brought a socket
    PortLosses losses_;              ///< as last counted
    bool was_up_ = false;
    std::uint64_t link_downs_ = 0;                   ///< for a link that keeps no count of its own
    std::set<transport::IpAddress> port_groups_;     ///< which the port has joined for any process
    std::set<transport::IpAddress> process_groups_;  ///< to be repeated to a new daemon

    os::SpinLock pending_lock_;
    std::vector<fabric::protocol::ManagementFrame> pending_frames_ GUARDED_BY(pending_lock_);
    std::vector<fabric::protocol::GroupChange> pending_changes_ GUARDED_BY(pending_lock_);
    std::atomic<std::uint64_t> last_serial_ = 0;
    std::atomic<std::uint64_t> confirmed_serial_ = 0;

    LoopThread thread_{poller_};
};

}  // namespace softhca::device
