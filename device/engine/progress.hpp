#pragma once

#include "device/engine/timers.hpp"
#include "device/progress_policy.hpp"

namespace softhca::device {

/// Moves frames and runs timers: inside the application's own calls if it makes any, and otherwise
/// on the progress thread. It carries out the decisions of progress_policy.hpp.
///
/// While the application polls, the doorbells stay off, and the thread only checks every few
/// milliseconds that the polling goes on. Otherwise the thread sleeps until a doorbell or a timer.
/// Only that sleep is unbounded, and before it the thread arms the doorbells, fences and polls once
/// more. A wrong guess about the application therefore delays a frame, but never loses a wake-up.
/// The thread polls instead of sleeping while a port in poll mode has a connected QP.
class Progress {
public:
    Progress(const Clock& clock, ObjectLock& object_lock, RxPath& rx, TxPath& tx, Timers& timers,
             ProgressThread& thread)
        : clock_(clock),
          object_lock_(object_lock),
          rx_(rx),
          tx_(tx),
          timers_(timers),
          thread_(thread) {}

    /// The application polls. Receives and transmits a burst, and returns whether there was work.
    bool poll() REQUIRES_SHARED(the_object_lock);
    /// The application has polled in vain for a while, and so has time to run the timers.
    [[gnu::noinline]] void use_idle_time(transport::Time now) REQUIRES_SHARED(the_object_lock);
    /// Gives turns to the QPs that wait for a link, after a call that may have queued frames.
    void serve_backlog() REQUIRES_SHARED(the_object_lock);
    /// The same after ibv_post_send. It may also poll for the reply, releasing the lock at times.
    void after_post_send(SharedObjectLock& lock) REQUIRES_SHARED(the_object_lock);
    /// The application has asked for an event, and may block at any moment.
    void expect_sleep() REQUIRES_SHARED(the_object_lock);
    /// Wakes the progress thread if work is left, since the application may make no more calls.
    void hand_over_backlog() REQUIRES_SHARED(the_object_lock);

    /// The progress thread's part. Returns when it should be called again, unless woken before.
    transport::Time step(bool was_woken) EXCLUDES(the_object_lock);

private:
    enum class Caller { application, thread };

    // These return whether there was work.
    bool receive(Caller caller) REQUIRES_SHARED(the_object_lock);
    bool move_frames() REQUIRES_SHARED(the_object_lock);
    [[gnu::noinline]] bool serve_and_hand_over() REQUIRES_SHARED(the_object_lock);

    [[gnu::noinline]] void poll_for_reply(SharedObjectLock& lock) REQUIRES_SHARED(the_object_lock);
    /// Returns false if some link has no doorbell, and so must be polled.
    bool arm_doorbells() REQUIRES_SHARED(the_object_lock);
    /// Arms the doorbells on the thread's behalf, and wakes the thread if that is not enough.
    void restore_doorbells() REQUIRES_SHARED(the_object_lock);

    /// Whether the application has polled since the last call, and is expected to go on.
    bool application_polls();
    bool lock_and_move_frames() EXCLUDES(the_object_lock);
    /// Returns whether work is still arriving.
    bool spin(transport::Time start) EXCLUDES(the_object_lock);
    /// Polls a few times, and returns whether there was work.
    bool poll_briefly() EXCLUDES(the_object_lock);
    bool has_port_to_poll() EXCLUDES(the_object_lock);
    /// Polls for one round, or until the application does.
    void poll_port(transport::Time start) EXCLUDES(the_object_lock);
    transport::Time prepare_to_sleep(transport::Time now, bool is_poll_mode)
        REQUIRES_SHARED(the_object_lock);

    const Clock& clock_;
    ObjectLock& object_lock_;
    RxPath& rx_;
    TxPath& tx_;
    Timers& timers_;
    ProgressThread& thread_;
    policy::Hint<bool> has_polled_;
    policy::Hint<bool> awaits_event_;
    policy::PingPongDetector ping_pong_;
    policy::ThreadSchedule schedule_;   ///< only step() uses it
    policy::PortPolling port_polling_;  ///< likewise
};

}  // namespace softhca::device
