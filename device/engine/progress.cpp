#include "device/engine/progress.hpp"

#include "device/engine/polling_thread.hpp"
#include "os/cpu.hpp"
#include "os/log.hpp"

namespace softhca::device {

using transport::Time;

bool Progress::receive(Caller caller) {
    const RxPath::Received received = rx_.poll();
    if (received == RxPath::Received::message)
        ping_pong_.note_message(caller == Caller::application);
    return received != RxPath::Received::nothing;
}

bool Progress::move_frames() {
    const bool has_received = receive(Caller::thread);
    return tx_.serve() || has_received;
}

bool Progress::arm_doorbells() {
    const bool for_frames = rx_.arm();
    const bool for_room = tx_.arm();
    // Pairs with the fence before a ring's doorbell: either we see the work, or they see us asleep.
    std::atomic_thread_fence(std::memory_order_seq_cst);
    return for_frames && for_room;
}

// On the application's threads

bool Progress::poll() {
    has_polled_.set(true);
    const bool has_received = receive(Caller::application);
    if (!tx_.has_backlog() && !rx_.has_port()) [[likely]]
        return has_received;
    return serve_and_hand_over() || has_received;
}

bool Progress::serve_and_hand_over() {
    const bool has_served = tx_.serve();
    hand_over_backlog();
    return has_served;
}

void Progress::use_idle_time(Time now) {
    awaits_event_.set(false);
    tx_.wake_stalled_readers(now);
    timers_.run(now);
    hand_over_backlog();
}

void Progress::serve_backlog() {
    if (tx_.has_backlog()) serve_and_hand_over();
}

void Progress::after_post_send(SharedObjectLock& lock) try {
    serve_backlog();
    if (ping_pong_.note_post()) poll_for_reply(lock);
} catch (const std::exception& error) {
    // The requests are queued, so the post has succeeded.
    os::warn_of("softhca: ", error);
    thread_.wake_now();
}

void Progress::poll_for_reply(SharedObjectLock& lock) {
    has_polled_.set(true);
    rx_.disarm();
    PollingThread& poller = PollingThread::current();
    const Time start = clock_.now();
    Time now = start;
    bool got_reply = false;
    while (now - start < policy::max_reply_wait) {
        got_reply = rx_.poll() == RxPath::Received::message;
        tx_.serve();
        if (got_reply || clock_.is_manual()) break;  // a manual clock would never end the wait
        os::relax_cpu();
        if (!poller.note_idle()) continue;
        tx_.wake_stalled_readers(now = clock_.now());
        lock.unlock();
        poller.yield_if_due(clock_, now, policy::max_reply_wait / 4);
        lock.lock();
        now = clock_.now();
    }
    poller.note_work();
    ping_pong_.note_wait(got_reply, now - start);
    // If the thread or the application sleeps, the thread's next check would come too late.
    if (awaits_event_.get() || thread_.is_asleep()) restore_doorbells();
    hand_over_backlog();
}

void Progress::expect_sleep() {
    awaits_event_.set(true);
    restore_doorbells();
}

void Progress::restore_doorbells() {
    const bool has_doorbells = arm_doorbells();
    move_frames();  // so that this does not count as the application's polling
    if (!has_doorbells || rx_.has_frames() || tx_.has_backlog()) thread_.wake_now();
}

void Progress::hand_over_backlog() {
    if (tx_.has_backlog() || (rx_.has_port() && rx_.has_frames()))
        thread_.wake_by(transport::at_once);
}

// On the progress thread

Time Progress::step(bool was_woken) {
    bool is_polled = application_polls();
    bool is_busy = false;
    const bool is_poll_mode = !is_polled && has_port_to_poll();
    if (is_poll_mode && port_polling_.should_poll(clock_.now())) {
        poll_port(clock_.now());
        is_busy = true;
        is_polled = application_polls();
    } else if ((was_woken || !is_polled || tx_.has_backlog()) && lock_and_move_frames() &&
               !is_polled) {
        is_busy = spin(clock_.now());
        is_polled = application_polls();
    }

    const SharedObjectLock lock(object_lock_);
    const Time now = clock_.now();
    timers_.run(now);
    if (schedule_.should_unwatch_idle_rings(now)) rx_.unwatch_idle();
    if (is_polled) return schedule_.next_check(now, timers_.earliest());
    schedule_.note_polling_stopped();
    return is_busy ? transport::at_once : prepare_to_sleep(now, is_poll_mode);
}

bool Progress::application_polls() {
    return has_polled_.take() && !awaits_event_.get();
}

bool Progress::lock_and_move_frames() {
    const SharedObjectLock lock(object_lock_);
    return move_frames();
}

bool Progress::poll_briefly() {
    bool had_work = false;
    for (int i = 0; i < policy::spins_per_clock_read; ++i) {
        had_work |= lock_and_move_frames();
        // Pause even after work, since each poll takes cache lines away from the sender.
        os::relax_cpu();
        os::relax_cpu();
    }
    return had_work;
}

bool Progress::spin(Time start) {
    schedule_.note_work(start);
    if (awaits_event_.get() || clock_.is_manual() || !schedule_.should_spin()) return false;
    {
        const SharedObjectLock lock(object_lock_);
        rx_.disarm();
    }
    PollingThread& poller = PollingThread::current();
    poller.note_work();
    Time now = start;
    while (schedule_.should_keep_spinning(start, now) && !has_polled_.get()) {
        const bool had_work = poll_briefly();
        now = clock_.now();
        if (had_work) {
            schedule_.note_work(now);
            poller.note_work();
        } else {
            poller.yield_if_due(clock_, now, policy::max_idle_spin / 2);
        }
    }
    return schedule_.end_spin(start, now);
}

bool Progress::has_port_to_poll() {
    const SharedObjectLock lock(object_lock_);
    return !clock_.is_manual() && rx_.has_port_to_poll();
}

void Progress::poll_port(Time start) {
    {
        const SharedObjectLock lock(object_lock_);
        rx_.disarm();
        tx_.wake_stalled_readers(start);
    }
    PollingThread& poller = PollingThread::current();
    for (Time now = start; now - start < policy::port_polling_round;) {
        if (has_polled_.get() && !awaits_event_.get()) return;
        if (poll_briefly()) {
            schedule_.note_work(now = clock_.now());
            poller.note_work();
        } else {
            poller.yield_if_due(clock_, now, policy::min_yield_interval);
            const Time before = std::exchange(now, clock_.now());
            port_polling_.note_idle(before, now);
        }
    }
}

Time Progress::prepare_to_sleep(Time now, bool is_poll_mode) {
    // Set before the last poll, so that a thread which adds work after that poll wakes us.
    thread_.set_sleep_deadline(transport::never);
    const bool has_doorbells = arm_doorbells();
    Time until = timers_.earliest();
    if (move_frames() || rx_.has_frames()) {
        schedule_.note_work(until = now);
    } else if (!has_doorbells) {
        until = std::min(until, schedule_.next_poll(now));
    }
    if (is_poll_mode) until = std::min(until, port_polling_.next_step(now, has_doorbells));
    const bool is_short = until - now <= policy::min_check_interval;
    thread_.set_sleep_deadline(is_short ? transport::at_once : until);
    return until;
}

}  // namespace softhca::device
