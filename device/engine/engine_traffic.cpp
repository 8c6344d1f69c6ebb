// The engine's data path: polling, lingering, doorbells and timers.
#include <boost/container/small_vector.hpp>

#include "device/engine/courtesy.hpp"
#include "device/engine/engine.hpp"
#include "os/cpu.hpp"
#include "os/log.hpp"

namespace softhca::device {

using transport::Time;

bool Engine::progress(Driver driver) {
    const Inputs::Haul haul = inputs_.poll();
    if (haul == Inputs::Haul::message) rhythm_.note_message(driver == Driver::application);
    return outputs_.serve() || haul != Inputs::Haul::nothing;
}

bool Engine::poll() {
    thread_.note_poll();
    const bool worked = progress(Driver::application);
    hand_over_backlog();
    return worked;
}

void Engine::finish_posting() {
    if (!outputs_.has_backlog()) return;
    outputs_.serve();
    hand_over_backlog();
}

void Engine::finish_sending(std::shared_lock<os::ReadMostlyLock>& tables) try {
    finish_posting();
    if (rhythm_.note_post()) await_answer(tables);
} catch (const std::exception& error) {
    // The requests are queued, so the post has succeeded.
    os::warn_of("softhca: ", error);
    thread_.wake_now();
}

void Engine::await_answer(std::shared_lock<os::ReadMostlyLock>& tables) {
    thread_.note_poll();
    inputs_.disarm();
    const Time start = Time::clock::now();
    Time now = start;
    bool is_answered = false;
    for (Courtesy& courtesy = Courtesy::of_this_thread(); now - start < Rhythm::longest_linger;) {
        is_answered = inputs_.poll() == Inputs::Haul::message;
        outputs_.serve();
        if (is_answered) break;
        os::relax_cpu();
        if (!courtesy.note_idle()) continue;
        outputs_.nudge(now = Time::clock::now());
        tables.unlock();
        courtesy.yield_if_due(now, Rhythm::longest_linger / 4);
        tables.lock();
        now = Time::clock::now();
    }
    Courtesy::of_this_thread().note_work();
    rhythm_.note_linger(is_answered, now - start);
    if (thread_.needs_doorbells()) restore_doorbells();
    hand_over_backlog();
}

/// The application's current call may be its last for a long time.
void Engine::hand_over_backlog() {
    if (outputs_.has_backlog() || (!gates_.empty() && inputs_.has_frames())) {
        thread_.wake_by(transport::at_once);
    }
}

void Engine::pass_time(Time now) {
    thread_.note_busy_polling();
    outputs_.nudge(now);
    run_timers(now);
    hand_over_backlog();
}

void Engine::expect_sleep() {
    thread_.note_arming();
    restore_doorbells();
}

void Engine::restore_doorbells() {
    const bool has_doorbells = arm_doorbells();
    progress(Driver::thread);  // on its behalf
    if (!has_doorbells || inputs_.has_frames() || outputs_.has_backlog()) thread_.wake_now();
}

bool Engine::arm_doorbells() {
    const bool for_frames = inputs_.arm();
    const bool for_room = outputs_.arm();
    // Pairs with the fence before a ring's doorbell: either we see the work, or they see us asleep.
    std::atomic_thread_fence(std::memory_order_seq_cst);
    return for_frames && for_room;
}

void Engine::schedule(std::uint32_t qpn, Time when) {
    timers_.add({when, qpn});
    thread_.wake_by(when);
}

void Engine::include_in_round(std::uint32_t qpn, bool is_included) {
    stations_.mark(qpn, is_included);
    if (is_included && !is_round_scheduled_) schedule_round();
}

void Engine::schedule_round() {
    if (is_round_scheduled_.exchange(true)) return;
    const Time when = Time::clock::now() + transport::slack;
    timers_.add_in_spare_room({when, round_of_all});
    thread_.wake_by(when);
}

void Engine::run_timers(Time now) {
    if (now < timers_.earliest()) return;
    boost::container::small_vector<Timers::Entry, 16> due;
    while (const std::optional<Timers::Entry> entry = timers_.take_due(now)) {
        if (Station* station = stations_.find(entry->qpn)) station->prepare_tick(entry->when);
        try {
            due.push_back(*entry);
        } catch (const std::bad_alloc&) {
            inputs_.drain();
            run_timer(*entry);
        }
    }
    // An answer that no longer waited at the peer when we looked is in a ring, and must count
    // before its request times out.
    inputs_.drain();
    for (const Timers::Entry& entry : due) run_timer(entry);
    while (const std::optional<Timers::Entry> entry = timers_.take_due(now)) run_timer(*entry);
}

void Engine::run_timer(const Timers::Entry& due) {
    if (due.qpn == round_of_all) {
        is_round_scheduled_ = false;  // first, so that a mark which we miss brings a new round
        stations_.for_each_marked([](Station& one) { one.tick(transport::before_long); });
    } else if (Station* station = stations_.find(due.qpn)) {
        station->tick(due.when);
    }
}

}  // namespace softhca::device
