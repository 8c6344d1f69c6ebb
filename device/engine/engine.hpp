#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>

#include "device/engine/multicast_table.hpp"
#include "device/engine/outputs.hpp"
#include "device/engine/port_manager.hpp"
#include "device/engine/progress_thread.hpp"
#include "device/engine/rhythm.hpp"
#include "device/engine/rx_path.hpp"
#include "device/engine/time_wait_qp.hpp"
#include "device/engine/timers.hpp"
#include "fabric/membership.hpp"
#include "os/poller.hpp"
#include "os/read_mostly_lock.hpp"

namespace softhca::device {

/// A process's data path. The application drives it from its own calls, and the progress thread
/// does when the application does not.
///
/// The data path holds `tables` shared, and whoever adds or removes an object holds it alone.
/// Within that, locks are taken in this order: inlet, QP, then an outlet, a CQ or the timers.
class Engine {
public:
    Engine(const Settings& settings, const View& view, os::ReadMostlyLock& tables,
           const std::optional<FabricFolder>& inherited = {});
    ~Engine();

    // These take the lock themselves.

    /// Takes a share in the adapter's port, if it has one, and keeps `state` up to date.
    void open(const Adapter& adapter, PortState& state, PortShare::Post post = {});
    /// Puts a port that this process has come to own into the data path.
    Gate& add_gate(std::unique_ptr<Gate> gate);
    /// The frame leaves after those that other processes have already handed in.
    void send_through(const Gate& gate, transport::Bytes frame);
    /// Delivers all frames that have arrived, even in rings that are new.
    void receive_arrivals();
    /// The same for a caller that holds the tables' lock, which is released for a moment.
    void receive_arrivals(std::shared_lock<os::ReadMostlyLock>& tables);
    /// Waits, for a moment at most, until the port has joined the groups asked for so far.
    void await_groups(std::uint64_t port_guid);
    /// Makes sure that add_station has a number to give. Hold the result until then.
    std::unique_lock<std::mutex> reserve_number();
    /// Lets last acknowledgements leave, before the process or the engine ends.
    void linger();

    // These need the lock alone.

    std::uint32_t add_station(Station& station) { return stations_.add(station); }
    void remove_station(std::uint32_t qpn, std::unique_ptr<DepartedQp> stand_in);
    void attach(const transport::IpAddress& group, std::uint64_t port_guid, Station& station);
    void detach(const transport::IpAddress& group, std::uint64_t port_guid, Station& station);
    void for_each_station(const std::function<void(Station&)>& visit) { stations_.for_each(visit); }
    /// Has the progress thread call `review`, with no lock held: at first, when the fabric has
    /// news, after ask_for_review(), and at the time that it returns.
    void on_review(std::function<transport::Time()> review) { review_ = std::move(review); }
    void start_thread() { thread_.start(); }
    /// In a forked child: leaves everything to the parent. Only destruction may follow.
    void abandon();

    // These need it shared.

    Outputs& outputs() { return outputs_; }
    [[gnu::noinline]] void schedule(std::uint32_t qpn, transport::Time when);
    /// Whether the QP wants a tick `before_long`. It gets that in the next round. Cannot fail.
    [[gnu::noinline]] void include_in_round(std::uint32_t qpn, bool is_included);
    /// The application polls: receives and transmits a burst. Returns whether there was work.
    bool poll();
    /// The application has posted, and some of that may still wait for a link.
    void finish_posting();
    /// The same after a send request, when it may also linger for the answer: see Rhythm.
    /// Meanwhile it lets go of the lock now and then.
    void finish_sending(std::shared_lock<os::ReadMostlyLock>& tables);
    /// The application has polled in vain for a while, and has time for housekeeping.
    [[gnu::noinline]] void pass_time(transport::Time now);
    /// The application has asked for an event, and may block at any moment.
    void expect_sleep();

    std::mutex& control() { return control_; }
    os::ReadMostlyLock& tables() { return tables_; }
    const Membership& membership() const { return membership_; }
    Board& board() { return board_; }
    void ask_for_review() const { news_bell_.ring(); }
    /// Faults may lose last acknowledgements, as a network does.
    void expect_loss() { expects_loss_ = true; }
    bool expects_loss() const { return expects_loss_; }

private:
    friend class ProgressThread;

    static constexpr std::uint32_t round_of_all = 0;  ///< in place of a QP number

    struct Departure {
        transport::Time forget_at;
        std::uint32_t qpn;
        std::unique_ptr<DepartedQp> stand_in;
    };

    enum class Driver { application, thread };
    enum class RejoinOrder { none, rejoin, stop };

    bool progress(Driver driver);
    [[gnu::noinline]] void await_answer(std::shared_lock<os::ReadMostlyLock>& tables);
    void restore_doorbells();
    void hand_over_backlog();
    [[gnu::noinline]] void schedule_round();
    void run_timers(transport::Time now);
    void run_timer(const Timers::Entry& due);
    /// Returns false if some link must be polled all the same.
    bool arm_doorbells();
    /// Takes the lock as it needs it.
    void handle(int descriptor);
    void accept_rings(const os::Descriptor& listener, const Gate* onward);
    /// Waits, for a moment at most, until the progress thread has opened the rings offered so far.
    void await_new_rings();
    bool has_new_ring();
    const Gate* gate_with_listener(int descriptor);
    void answer_doorbell(int descriptor);
    void watch_daemon();
    /// On a thread of its own, since the progress thread must not wait for a daemon.
    void start_rejoining();
    void order_rejoiner(RejoinOrder order);
    void rejoin();
    /// Watches the paused ones again if it is time. Returns when to call it next.
    transport::Time resume_listeners();
    /// Returns when the next is due.
    transport::Time review_if_due();

    os::ReadMostlyLock& tables_;
    std::mutex control_;  ///< for the membership and ports; taken before `tables_`
    os::Poller poller_;
    os::Alarm news_bell_{poller_};
    Membership membership_;
    Board board_{membership_.folder().state(), membership_.id()};
    std::function<transport::Time()> review_ = [] { return transport::never; };
    transport::Time next_review_ = transport::at_once;
    std::atomic<bool> expects_loss_ = false;
    std::atomic<int> daemon_socket_ = -1;
    std::atomic<int> relay_listener_ = -1;
    std::atomic<RejoinOrder> rejoin_order_ = RejoinOrder::none;
    std::optional<os::Thread> rejoiner_;
    std::vector<int> paused_listeners_;
    transport::Time resume_at_ = transport::never;
    std::map<std::uint64_t, PortShare> shares_;  ///< by GUID
    std::vector<std::unique_ptr<Gate>> gates_;
    StationTable stations_;
    std::deque<Departure> departures_;
    Timers timers_;
    std::atomic<bool> is_round_scheduled_ = false;
    Groups groups_{membership_};
    Rhythm rhythm_;
    Outputs outputs_{membership_, stations_, poller_, board_};
    Inputs inputs_{membership_, stations_, groups_, outputs_, board_};
    ProgressThread thread_{*this};
};

}  // namespace softhca::device
