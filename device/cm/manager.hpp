#pragma once

#include <sys/types.h>
#include <unistd.h>

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <unordered_map>

#include "device/cm/cm_id.hpp"
#include "device/cm/handle_map.hpp"
#include "device/context/process_state.hpp"
#include "fabric/ipc/cm_protocol.hpp"
#include "fabric/ipc/daemon_link.hpp"
#include "fabric/ipc/device_view.hpp"
#include "os/repeat_filter.hpp"
#include "os/thread.hpp"

namespace softhca::device::cm {

/// A process's share of rdma_cm: its channels, ids and events. It answers what it can by itself,
/// and has one thread that hears the daemon. It is never destroyed.
///
/// Failures are os::Errors with the errno that the kernel would give.
class Manager {
public:
    class Call;

    explicit Manager(Attachment& attachment);

    /// Returns the reading end of a new channel.
    os::Descriptor open_channel();

    /// The program has left its session, so its parent is likely to exit: see inherit().
    void daemonise();

    /// Faults have changed a device.
    void note_condition(const Adapter& adapter, const Condition& before, const Condition& now);

    // For pthread_atfork.
    void before_fork() { mutex_.lock(); }
    void after_fork_in_parent() { mutex_.unlock(); }
    void after_fork_in_child() noexcept;

private:
    struct Join {
        Handle handle = 0;
        Handle id = 0;
        std::uint32_t events_reported = 0;
    };

    /// Held open, so that it still serves when the program has dropped its privileges.
    struct Fabric {
        explicit Fabric(const Settings& settings) : folder(settings) {}
        FabricFolder folder;
        Directory directory = Directory::open_in(folder.state());
    };

    // manager.cpp: channels, ids and events
    os::Poller& poller();
    static ino_t pipe_of(int descriptor);
    const std::shared_ptr<Channel>& channel_of(ino_t pipe);
    void drop_closed_channels();
    void drop_if_closed(int writer);
    Identifier& add_id(Channel& channel, Serial serial);
    Identifier* find_id(Serial serial);
    void remove_id(Identifier& id);
    void post(Identifier& id, Event event);
    void release_held_events(Identifier& id);
    const Adapter& adapter_of(const Identifier& id) const;

    // manager_link.cpp: the daemon, and its loss
    /// Like attach(), it may let go of the lock for a while.
    void reach_daemon();
    void attach();
    void detach();
    template <MessageBody Body>
    void tell_daemon(const Body& body) {
        if (link_) link_->send(body);
    }
    void run_thread();
    /// Sleeps once, and handles what woke it. False when the thread is no longer needed.
    bool take_turn(std::unique_lock<std::mutex>& lock);
    void hear_daemon();
    void handle_news();
    void recover();
    void restore(Identifier& id);
    void inherit();

    // manager_news.cpp: what the daemon says
    // If memory runs out, these three can be called again with the same message.
    void handle(const Grant& grant);
    void handle(const Request& request);
    void handle(const Notice& notice);
    void establish(Identifier& id, const Notice& notice);
    void end_connection(Identifier& id);
    void end_time_wait(Identifier& id);
    void lose(Identifier& id);

    // manager_explanations.cpp: why a connection cannot be made
    void explain_unresolved(const Claim& claim);
    void explain(const Identifier& id, const Notice& notice);
    void tell_once(const SocketAddress& peer, std::string_view why);

    // manager_faults.cpp: what faults do to the ids
    void tell_faults();
    bool is_removed(std::uint64_t guid) const;
    void take_device_from(Identifier& id);
    /// A peer's offer, with no greater read depths than the id's device can match.
    Offer within_limits(const Identifier& id, Offer offer) const;

    Attachment& attachment_;
    const Settings& settings_ = attachment_.settings();
    const View& view_ = attachment_.view();

    std::mutex mutex_;
    std::optional<std::condition_variable> granted_{std::in_place};
    std::mt19937_64 random_;
    std::uint64_t process_;  ///< our name with the daemon
    pid_t pid_ = getpid();
    Serial last_serial_ = 0;

    std::map<ino_t, std::shared_ptr<Channel>> channels_;  ///< by their pipes
    Numbered<Identifier> ids_;
    std::unordered_map<Serial, Identifier*> by_serial_;
    Numbered<Join> joins_;
    std::map<std::uint64_t, DeviceCondition> conditions_;  ///< by GUID, of those that have changed
    Recent<std::pair<IpAddress, std::uint16_t>> unreached_;

    std::shared_ptr<const Fabric> fabric_;
    std::optional<os::Poller> poller_;
    std::optional<DaemonLink> link_;
    Message news_;           ///< the daemon's latest
    bool has_news_ = false;  ///< which has yet to be handled
    std::optional<os::Thread> thread_;
    bool is_thread_running_ = false;
    bool is_attaching_ = false;  ///< a thread waits for the daemon, without the lock
    bool has_inheritance_ =
        false;                     ///< ports of the parent, which the daemon has not been asked for
    bool is_daemonising_ = false;  ///< and has made no call since
};

}  // namespace softhca::device::cm
