#pragma once

#include "device/cm/chaos_pause.hpp"
#include "device/cm/message_handler.hpp"
#include "os/thread.hpp"

namespace softhca::device::cm {

/// A process's rdma_cm. It owns the parts, runs the thread that receives the daemon's messages, and
/// carries the ids' ports across a fork. The program's commands go to a CommandHandler.
///
/// It is never destroyed. Failures are os::Errors with the errno that the kernel would give.
class Manager {
public:
    explicit Manager(ProcessState& process_state, RandomSource random = kernel_random);

    /// Returns the reading end of a new channel.
    os::Descriptor open_channel() EXCLUDES(cm_mutex);
    /// The program has called setsid, so its parent is likely to exit: see inherit_ports().
    void daemonise() EXCLUDES(cm_mutex);
    /// Faults have changed a device.
    void note_condition(const fabric::Adapter& adapter, const fabric::Condition& before,
                        const fabric::Condition& now) EXCLUDES(cm_mutex);
    void after_fork_in_child() noexcept REQUIRES(cm_mutex);

    // The rest is for a CommandHandler.

    IdTable& ids() REQUIRES(cm_mutex) { return ids_; }
    DaemonSession& daemon() REQUIRES(cm_mutex) { return daemon_; }
    /// Returns the channel that a command is for. It may release the lock for a while.
    std::shared_ptr<Channel> begin_command(ino_t pipe) REQUIRES(cm_mutex);
    /// Connects to the daemon and starts the thread, if need be. It may release the lock too.
    void ensure_connected() REQUIRES(cm_mutex);
    void drop_closed_channels() REQUIRES(cm_mutex);
    // The peer has just been told that it may send. These may release the lock too.
    void pause_after_accepting() REQUIRES(cm_mutex) { accept_pause_(); }
    void pause_after_confirming() REQUIRES(cm_mutex) { confirm_pause_(); }

private:
    os::Poller& poller() REQUIRES(cm_mutex);
    void run_thread();
    /// Waits once, and handles what is ready. Returns false when the thread is no longer needed.
    bool step() REQUIRES(cm_mutex);
    void handle_message() REQUIRES(cm_mutex);
    void reconnect() REQUIRES(cm_mutex);
    void inherit_ports() REQUIRES(cm_mutex);

    const RandomSource random_;
    DaemonSession daemon_ GUARDED_BY(cm_mutex);
    IdTable ids_ GUARDED_BY(cm_mutex){daemon_, random_};
    MessageHandler handler_ GUARDED_BY(cm_mutex);
    ChaosPause accept_pause_ GUARDED_BY(cm_mutex);
    ChaosPause confirm_pause_ GUARDED_BY(cm_mutex);
    ChaosPause established_pause_ GUARDED_BY(cm_mutex);

    std::optional<os::Poller> poller_ GUARDED_BY(cm_mutex);
    std::optional<os::Thread> thread_ GUARDED_BY(cm_mutex);
    bool is_thread_running_ GUARDED_BY(cm_mutex) = false;
    /// The daemon sends nothing twice, so a message stays here until its events have been posted.
    fabric::DaemonMessage message_ GUARDED_BY(cm_mutex);
    bool has_message_ GUARDED_BY(cm_mutex) = false;

    pid_t pid_ = getpid();  ///< changes only in a new child, which has one thread
    /// The parent had ports that this process has not yet asked the daemon for.
    bool has_inherited_ports_ GUARDED_BY(cm_mutex) = false;
    /// Such a process has called setsid, and has given no command since.
    bool is_daemonising_ GUARDED_BY(cm_mutex) = false;
    FactSources::Entry facts_;
};

}  // namespace softhca::device::cm
