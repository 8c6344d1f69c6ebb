#pragma once

#include <deque>
#include <map>

#include "device/engine/daemon_watch.hpp"
#include "device/engine/link_manager.hpp"
#include "device/engine/port_manager.hpp"
#include "device/engine/progress.hpp"
#include "device/engine/time_wait_qp.hpp"
#include "device/waits/fact_sources.hpp"
#include "device/waits/wait_service.hpp"

namespace softhca::device {

/// A process's connection to the fabric: its QP numbers, its links and ports, and the means to move
/// frames between them. The application drives it through progress(), and a thread through step().
/// docs/architecture.md has the order of its locks.
class Engine {
public:
    /// With a manual `clock` the engine starts no progress thread, and its owner has to step it.
    Engine(const fabric::Settings& settings, const fabric::DeviceView& view,
           ObjectLock& object_lock, const std::optional<fabric::FabricFolder>& inherited = {},
           Clock clock = {});
    ~Engine();

    const Clock& clock() const { return clock_; }
    transport::Time now() const { return clock_.now(); }
    /// Guards the membership's connection to the daemon, and the starting of ports.
    os::Mutex& control() RETURN_CAPABILITY(control_) { return control_; }
    ObjectLock& object_lock() { return object_lock_; }
    const fabric::Membership& membership() const { return membership_; }
    fabric::StatsSegment& stats() { return stats_; }
    Progress& progress() { return progress_; }
    Timers& timers() { return timers_; }
    TxPath& tx_path() { return tx_; }

    // Stepping

    void start_thread() REQUIRES(the_object_lock);
    /// Waits for a doorbell, a new ring or another event, until `deadline` at most, and handles it.
    /// Returns whether there was one.
    bool wait(transport::Time deadline) EXCLUDES(the_object_lock);
    /// Does the work that is due after wait(), and returns the deadline for the next wait().
    transport::Time step(bool was_woken) EXCLUDES(the_object_lock);

    /// Has step() call `handler`, with no lock held, to apply the fabric's faults and subnet: at
    /// first, when they change, after request_config_update(), and at the time that it returns.
    void set_config_handler(std::function<transport::Time()> handler) {
        config_handler_ = std::move(handler);
    }
    void request_config_update() const { config_waker_.wake(); }

    /// Has the progress thread, once started, tell those who ask what the process waits for.
    void explain_waits(FactSources& sources) { fact_sources_ = &sources; }

    // QPs

    /// Makes sure that add_qp() has a number to give, for as long as the control mutex stays held.
    void reserve_qpn() REQUIRES(control_) EXCLUDES(the_object_lock);
    std::uint32_t add_qp(PacketHandler& qp) REQUIRES(control_, the_object_lock) {
        return qps_.add(qp);
    }
    /// A `time_wait` QP, if one is given, keeps the number for two seconds.
    void remove_qp(std::uint32_t qpn, std::unique_ptr<TimeWaitQp> time_wait)
        REQUIRES(the_object_lock);
    void for_each_handler(const std::function<void(PacketHandler&)>& visit)
        REQUIRES(the_object_lock) {
        qps_.for_each(visit);
    }
    /// Calls PacketHandler::finish_accesses for all QPs.
    void finish_accesses() REQUIRES(the_object_lock);
    /// For --chaos without overtaking: this QP is about to work, so the one that worked before it
    /// finishes what it has deferred. The caller holds the lock of no QP.
    void keep_order_of_qps(std::uint32_t qpn) REQUIRES_SHARED(the_object_lock);
    /// Delivers all frames that have arrived, even in new rings. It releases `lock` for a moment.
    void receive_arrivals(SharedObjectLock& lock) REQUIRES_SHARED(the_object_lock);

    void attach(const transport::IpAddress& group, std::uint64_t port_guid, PacketHandler& qp)
        REQUIRES(the_object_lock);
    void detach(const transport::IpAddress& group, std::uint64_t port_guid, PacketHandler& qp)
        REQUIRES(the_object_lock);
    /// Waits, for a second at most, until the port has joined the groups attached to so far.
    void await_groups(std::uint64_t port_guid) EXCLUDES(the_object_lock);

    // Network ports

    /// Starts to use the adapter's network port, if it has one, and keeps `state` up to date.
    void open(const fabric::Adapter& adapter, PortState& state,
              PortManager::KeeperOptions keeper = {}) EXCLUDES(control_, the_object_lock);
    /// Adds a port that this process has just opened to the data path.
    OwnedPort& add_port(std::unique_ptr<OwnedPort> added) EXCLUDES(the_object_lock);
    /// The same for a socket that the keeper has lent. It replaces the ring to the keeper.
    OwnedPort& add_borrowed_port(std::unique_ptr<OwnedPort> added, os::Mapping ack_slot)
        EXCLUDES(the_object_lock);
    /// Delivers its last frames, and closes it.
    void remove_borrowed_port(OwnedPort& port) EXCLUDES(the_object_lock);
    bool has_qp_numbers() EXCLUDES(the_object_lock);
    /// Sends a frame, after those that other processes have already handed to the port.
    void send_through(const OwnedPort& port, transport::Bytes frame) EXCLUDES(the_object_lock);

    // Shutting down

    /// Records that injected faults may lose a last acknowledgement, as a network can.
    void expect_loss() { expects_loss_ = true; }
    bool expects_loss() const { return expects_loss_; }
    /// Sends the last acknowledgements. If they may be lost, it waits for a peer's retransmission.
    void finish_acknowledging() EXCLUDES(the_object_lock);
    /// For a forked child: gives up the parent's threads, QPs and ports. Only destruction may
    /// follow.
    void abandon() REQUIRES(the_object_lock);

private:
    struct TimeWait {
        transport::Time end;
        std::uint32_t qpn;
        std::unique_ptr<TimeWaitQp> qp;
    };

    void add_links(OwnedPort& port, std::unique_ptr<Transmitter> transmitter)
        REQUIRES(the_object_lock);
    void remove_port(OwnedPort& port) REQUIRES(the_object_lock);
    Facts gather_facts() REQUIRES(the_object_lock);
    /// Returns when the next update is due.
    transport::Time update_config_if_due() EXCLUDES(the_object_lock);

    const Clock clock_;
    ObjectLock& object_lock_;
    os::Mutex control_;
    os::Poller poller_;
    os::Waker config_waker_{poller_};
    fabric::Membership membership_;
    fabric::StatsSegment stats_{membership_.folder().state(), membership_.id()};
    std::function<transport::Time()> config_handler_ = [] { return transport::never; };
    transport::Time next_config_update_ = transport::at_once;
    std::atomic<bool> expects_loss_ = false;
    std::atomic<std::uint32_t> latest_qpn_ = 0;  ///< see keep_order_of_qps()
    std::map<std::uint64_t, PortManager> ports_ GUARDED_BY(the_object_lock);  ///< by GUID
    std::vector<std::unique_ptr<OwnedPort>> owned_ports_ GUARDED_BY(the_object_lock);
    QpTable qps_;
    std::deque<TimeWait> time_waits_ GUARDED_BY(the_object_lock);  ///< the oldest first
    MulticastTable groups_{membership_};
    TxPath tx_{clock_, membership_, qps_, poller_, stats_};
    RxPath rx_{membership_, qps_, groups_, tx_, stats_};
    LinkManager links_{object_lock_, poller_, rx_, tx_};
    FactSources* fact_sources_ = nullptr;
    std::optional<WaitService> waits_;
    ProgressThread thread_{poller_};
    Timers timers_{clock_, qps_, rx_, thread_};
    Progress progress_{clock_, object_lock_, rx_, tx_, timers_, thread_};
    DaemonWatch daemon_{membership_, control_, poller_, config_waker_};
};

}  // namespace softhca::device
