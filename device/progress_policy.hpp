// The progress policy: every heuristic that decides which thread moves frames, and how long a
// thread polls, yields or sleeps. A wrong decision costs time, and never a frame or a wake-up.
//
// Nothing here reads a clock, starts a thread or makes a system call: the callers hand in the time
// and the events. docs/performance.md shows what each heuristic gains in the case that it is for.
// To measure one again, build with its switch set to false.
#pragma once

#include <algorithm>
#include <atomic>
#include <utility>

#include "transport/time.hpp"
#include "transport/wire/icrc.hpp"

namespace softhca::device::policy {

using namespace std::chrono_literals;
using transport::Duration;
using transport::Time;

/// For more busy processes than cores. A thread that polls in vain yields its core. Otherwise the
/// peer that it waits for could run only after a whole time slice. See PollBackoff.
inline constexpr bool yield_when_idle = true;
inline constexpr unsigned polls_per_clock_read = 24;
inline constexpr Duration min_yield_interval = 20us;
inline constexpr Duration max_yield_interval = 320us;
/// A yield that takes longer than this may have let another thread run.
inline constexpr Duration slow_yield = 1500ns;
/// After a yield that has let another thread run, this many follow without delay.
inline constexpr int eager_yields = 16;
/// A thread that waits for its own process to open a ring sleeps this long instead.
inline constexpr Duration ring_opening_sleep = 50us;

/// For a program that posts and then waits without polling, on memory or on a completion channel.
/// Its ibv_post_send polls for the reply, which saves a wake-up. See PingPongDetector.
inline constexpr bool poll_for_reply = true;
inline constexpr std::uint32_t max_posts_per_reply = 4;
/// This must let a sleeping peer wake, or two such programs would never both be polling.
inline constexpr Duration max_reply_wait = 150us;
inline constexpr Duration worthwhile_reply_wait = 40us;
inline constexpr std::uint32_t replies_per_recount = 1024;

/// For a target that makes no calls, under steady traffic. The progress thread spins for the next
/// frame, which saves both ends a system call. See ThreadSchedule.
inline constexpr bool spin_after_work = true;
inline constexpr int spins_per_clock_read = 16;  ///< reading the clock costs more than a poll
inline constexpr Duration max_idle_spin = 50us;
inline constexpr Duration max_spin = 4ms;  ///< then the thread handles its descriptors and timers

/// For a port in poll mode that has a connected QP. The progress thread polls it in rounds, and
/// handles its descriptors and timers between them. See PortPolling.
inline constexpr Duration port_polling_round = 100us;
/// For a core that such a thread shares with a program which never yields. Each yield then loses a
/// time slice, whereas a thread that has slept runs at once. So the thread sleeps for a while.
inline constexpr bool give_up_busy_core = true;
inline constexpr Duration lost_time_slice = 500us;
inline constexpr int pause_per_time_lost = 16;
/// Meanwhile a port without an interrupt is polled this often, before a NIC's queue can overflow.
inline constexpr Duration max_port_sleep = 200us;

/// For sparse traffic and busy machines, where poll_for_reply and spin_after_work only waste CPU
/// time. They are then tried more and more rarely. See AdaptiveBackoff.
inline constexpr bool back_off = true;
inline constexpr Duration saved_per_success = 10us;
inline constexpr Duration max_time_slice = 10ms;

/// For a program that keeps polling. The progress thread has to check that it still does, and
/// interrupts it less often the longer it has polled. See ThreadSchedule.
inline constexpr bool lengthen_checks = true;
inline constexpr Duration min_check_interval = 1ms;
inline constexpr Duration max_check_interval = 4ms;

/// For a receiver that has just stopped polling, and so has its doorbell off. A polling sender
/// whose frames stay unread wakes the receiver's progress thread. See UnreadFrameWatch.
inline constexpr bool wake_stalled_reader = true;
inline constexpr Duration unread_timeout = 60us;
/// This applies instead if the reader had to be woken within the last `recent_flushes` flushes.
inline constexpr Duration short_unread_timeout = 10us;
inline constexpr std::uint64_t recent_flushes = 4;

/// For requests and replies on a UDP link. An acknowledgement waits for the reply, and shares its
/// system call. See AckDelay.
inline constexpr bool delay_acks = true;
inline constexpr Duration max_ack_delay = 10us;
inline constexpr Duration saved_per_shared_call = 2us;
inline constexpr int prompt_replies_to_delay = 16;
/// The keeper takes up to half this long to send a stopped program's acknowledgement. So none waits
/// while a QP's retries would run out sooner, since its peer usually has the same attributes.
inline constexpr Duration min_retry_time_to_delay = 200ms;

/// For the same. A program often polls once more before it replies, and that poll skips a socket
/// which has just delivered a short message. See RxPath::deliver_for_port.
inline constexpr bool skip_poll_after_message = true;

/// For a process with many silent peers. Idle rings are not polled until their doorbell rings.
/// Nor is an idle UDP socket, while there is a ring to poll.
inline constexpr bool unwatch_idle_rings = true;
inline constexpr Duration unwatch_interval = 20ms;
/// Polling up to this many rings costs less than a wake-up.
inline constexpr std::size_t always_watched_rings = 4;

/// For two cores that share no cache, where each ordinary store has to fetch its line back from
/// the reader. Long payloads bypass the cache while that is faster. See NonTemporalTuner.
inline constexpr bool tune_stores = true;
inline constexpr unsigned trial_start = 96;  ///< in laps round the ring since the last trial
inline constexpr unsigned laps_per_trial = 4;
/// Traffic that takes longer than this for a lap always goes through the cache.
inline constexpr Duration max_streaming_lap = 5ms;

/// For short frames between such cores. A ring's writer prefetches the lines that it will fill.
inline constexpr bool prefetch_ring = true;
inline constexpr std::size_t ring_prefetch_distance = 1024;

/// For a process with thousands of QPs, each of which has left the cache when it is used again. A
/// QP prefetches its state, so that the cache misses overlap. See QueuePair::may_be_cold.
inline constexpr bool prefetch_cold_qps = true;
inline constexpr std::uint32_t max_warm_qps = 16;

/// Decides when one thread that polls in vain should yield its core.
class PollBackoff {
public:
    void note_work() {
        empty_polls_ = 0;
        idle_since_ = transport::never;
    }

    /// Counts an empty poll, and returns whether it is time to read the clock.
    bool note_idle() { return ++empty_polls_ % polls_per_clock_read == 0; }

    /// A caller that polls only briefly passes a shorter `max_interval`.
    bool should_yield(Time now, Duration max_interval = max_yield_interval) {
        idle_since_ = std::min(idle_since_, now);
        return yield_when_idle &&
               (eager_yields_ > 0 || now - idle_since_ >= std::min(interval_, max_interval));
    }

    /// A yield may be slow because another thread has run, or because of a tracer.
    /// `was_preempted()` tells which. It costs a system call, so only a slow yield calls it.
    void note_yield(Time start, Duration length, auto was_preempted) {
        idle_since_ = start + length;
        const bool was_slow = length > slow_yield;
        if (eager_yields_ > 1 || (eager_yields_ == 1 && !was_slow)) {
            --eager_yields_;
        } else if (was_slow && was_preempted()) {
            eager_yields_ = eager_yields;
            interval_ = min_yield_interval;
        } else {
            eager_yields_ = 0;
            interval_ = std::min(2 * interval_, max_yield_interval);
        }
    }

private:
    unsigned empty_polls_ = 0;
    int eager_yields_ = 0;
    Duration interval_ = min_yield_interval;  ///< between yields, while the core is not shared
    Time idle_since_ = transport::never;
};

/// Decides whether a busy wait is worth trying. After a run of failures it is tried more and more
/// rarely, but it is never given up.
class AdaptiveBackoff {
public:
    bool should_try() {
        if (!back_off || skips_ == 0) return true;
        --skips_;
        return false;
    }

    /// `overrun` is how far the wait exceeded its limit. A wait that yields to a busy process loses
    /// a whole time slice, which costs as much as hundreds of successes have saved.
    void record(bool succeeded, Duration overrun) {
        failures_ = succeeded ? 0 : std::min(failures_ + 1, 8U);
        const auto lost_successes = std::clamp(overrun, {}, max_time_slice) / saved_per_success;
        skips_ = (1U << failures_) / 4 + static_cast<unsigned>(lost_successes);
    }

private:
    unsigned failures_ = 0;
    unsigned skips_ = 0;
};

/// A value that threads share without ordering. It is written only when it changes, so that the
/// threads which read it can share its cache line.
template <typename Value>
class Hint {
public:
    Value get() const { return value_.load(std::memory_order_relaxed); }
    /// Returns the value, and resets it.
    Value take() { return value_.exchange({}, std::memory_order_relaxed); }
    void set(Value value) {
        if (get() != value) value_.store(value, std::memory_order_relaxed);
    }

private:
    std::atomic<Value> value_{};
};

/// Detects a program that posts the same few requests before each reply, and does not poll for the
/// reply. Threads may race here, which can only make the guess wrong.
class PingPongDetector {
public:
    /// A message has arrived while no post was waiting for it.
    void note_message(bool was_polled) {
        if (was_polled) return posts_per_reply_.set(0);
        const std::uint32_t posts = posts_.get();
        const bool is_steady =
            posts > 0 && posts <= max_posts_per_reply && posts == previous_.get();
        posts_per_reply_.set(is_steady ? posts : unknown);
        previous_.set(posts);
        posts_.set(0);
    }

    /// Returns whether the caller should poll for the reply. If so, it then calls note_wait().
    bool note_post() {
        const std::uint32_t expected = posts_per_reply_.get();
        if (!poll_for_reply || expected == 0) return false;
        const std::uint32_t posts = posts_.get() + 1;
        posts_.set(posts);
        if (posts > max_posts_per_reply) posts_per_reply_.set(0);
        if (posts != expected || is_waiting_.exchange(true, std::memory_order_acquire))
            return false;
        // A wait hides whether the program would post more, so one in many is skipped to recount.
        if (++waits_ % replies_per_recount != 0 && backoff_.should_try()) return true;
        is_waiting_.store(false, std::memory_order_release);
        return false;
    }

    void note_wait(bool got_reply, Duration length) {
        backoff_.record(got_reply && length < worthwhile_reply_wait, length - max_reply_wait);
        if (got_reply) posts_.set(0);
        is_waiting_.store(false, std::memory_order_release);
    }

private:
    static constexpr std::uint32_t unknown = -1;

    Hint<std::uint32_t> posts_per_reply_;   ///< 0 while the program polls
    Hint<std::uint32_t> posts_;             ///< since the last message
    Hint<std::uint32_t> previous_;          ///< the posts between the last two messages
    std::atomic<bool> is_waiting_ = false;  ///< the thread that sets it owns the members below
    std::uint32_t waits_ = 0;
    AdaptiveBackoff backoff_;
};

/// Decides how long the progress thread spins, and when it runs next.
class ThreadSchedule {
public:
    void note_work(Time now) { last_work_ = now; }

    bool should_spin() { return spin_after_work && backoff_.should_try(); }
    bool should_keep_spinning(Time start, Time now) const {
        return now - last_work_ < max_idle_spin && now - start < max_spin;
    }
    /// Returns whether the spin was cut short while work was still arriving.
    bool end_spin(Time start, Time now) {
        backoff_.record(last_work_ != start, now - last_work_ - max_idle_spin);
        return now - last_work_ < max_idle_spin && now - start >= max_spin;
    }

    /// The program is polling. Returns when to check that it still is.
    Time next_check(Time now, Time next_timer) {
        polling_since_ = std::min(polling_since_, last_work_ = now);
        const Duration interval = std::min((now - polling_since_) / 8, next_timer - now);
        return now +
               std::clamp(lengthen_checks ? interval : 0ms, min_check_interval, max_check_interval);
    }
    void note_polling_stopped() { polling_since_ = transport::never; }

    /// A link without a doorbell has to be polled. The longer it is silent, the rarer that gets.
    Time next_poll(Time now) const {
        return now + std::clamp<Duration>((now - last_work_) / 8, 20us, 8ms);
    }

    bool should_unwatch_idle_rings(Time now) {
        if (!unwatch_idle_rings || now < next_unwatch_) return false;
        next_unwatch_ = now + unwatch_interval;
        return true;
    }

private:
    Time last_work_;
    Time next_unwatch_;
    Time polling_since_ = transport::never;
    AdaptiveBackoff backoff_;
};

/// Decides whether the progress thread polls a port in poll mode, or leaves its core to others.
class PortPolling {
public:
    bool should_poll(Time now) const { return now >= paused_until_; }

    /// A few polls that found no work, and perhaps a yield, have taken from `start` until `now`.
    void note_idle(Time start, Time now) {
        if (!give_up_busy_core || now - start < lost_time_slice) return;
        paused_until_ = now + pause_per_time_lost * std::min(now - start, max_time_slice);
    }

    /// While it does not poll: the latest time at which the thread must run again.
    Time next_step(Time now, bool has_doorbells) const {
        return has_doorbells ? paused_until_ : now + max_port_sleep;
    }

private:
    Time paused_until_ = transport::at_once;
};

/// Decides when a ring's writer should wake a reader that has not asked for the doorbell.
/// Positions count the bytes that have gone through the ring.
class UnreadFrameWatch {
public:
    void note_flush() { ++flushes_since_wake_; }
    bool is_due(Time now) const { return wake_stalled_reader && now >= next_check_; }
    /// What had been written at the last check, and so should have been read by the next.
    std::uint64_t awaited_position() const { return written_; }

    /// A reader is woken once for each position at which it stalls.
    bool should_wake(Time now, std::uint64_t written, std::uint64_t read) {
        next_check_ =
            now + (flushes_since_wake_ < recent_flushes ? short_unread_timeout : unread_timeout);
        const bool is_behind = read < std::exchange(written_, written);
        const bool has_moved = std::exchange(read_, read) != read;
        if (!is_behind || has_moved || std::exchange(woken_at_, read) == read) return false;
        flushes_since_wake_ = 0;
        return true;
    }

private:
    Time next_check_;
    std::uint64_t written_ = 0;
    std::uint64_t read_ = 0;
    std::uint64_t flushes_since_wake_ = 0;
    std::uint64_t woken_at_ = -1;
};

/// Decides whether acknowledgements wait for a reply, which they do after a run of prompt ones.
class AckDelay {
public:
    bool should_delay() const { return delay_acks && prompt_replies_ >= prompt_replies_to_delay; }
    bool is_overdue(Time now) const { return now - acked_at_ >= max_ack_delay; }

    void note_ack(Time now) {
        if (std::exchange(awaits_reply_, true)) start_over();
        acked_at_ = now;
    }
    void note_reply(Time now) {
        if (!std::exchange(awaits_reply_, false)) return;
        if (is_overdue(now)) return start_over();
        prompt_replies_ = std::min(prompt_replies_ + 1, prompt_replies_to_delay);
    }
    /// If the program has stopped calling, the acknowledgement leaves milliseconds late. The next
    /// run must then be so long that it would have saved as much.
    void note_release(Time now) {
        if (!is_overdue(now)) return;
        const Duration lost = std::min(now - acked_at_, max_time_slice);
        prompt_replies_ = -static_cast<int>(lost / saved_per_shared_call);
    }

private:
    void start_over() { prompt_replies_ = std::min(prompt_replies_, 0); }

    int prompt_replies_ = 0;
    bool awaits_reply_ = false;
    Time acked_at_;
};

/// Chooses between ordinary and non-temporal stores for a ring's long payloads. Only a trial shows
/// which is faster, and threads move between cores, so the trial is repeated.
class NonTemporalTuner {
public:
    transport::Stores current() const { return current_; }

    /// The writer has gone once more round the ring.
    void note_lap(Time now) {
        const Duration length = now - std::exchange(lap_start_, now);
        if (!tune_stores || length > max_streaming_lap) {
            current_ = transport::Stores::cached;
            return restart();
        }
        ++laps_;
        if (laps_ <= trial_start && laps_ > trial_start - 2 * laps_per_trial)
            best_ = std::min(best_, length);
        // The first lap of a trial still pays for the other kind of store, and is not counted.
        if (laps_ > trial_start + 1) best_in_trial_ = std::min(best_in_trial_, length);
        if (laps_ == trial_start) toggle();
        if (laps_ < trial_start + laps_per_trial) return;
        if (best_in_trial_ > best_) toggle();
        restart();
    }

private:
    void toggle() {
        using enum transport::Stores;
        current_ = current_ == cached ? streaming : cached;
    }
    void restart() {
        laps_ = 0;
        best_ = best_in_trial_ = Duration::max();
    }

    transport::Stores current_ = transport::Stores::cached;
    unsigned laps_ = 0;
    Time lap_start_;
    Duration best_ = Duration::max();  ///< the shortest of the last laps before the trial
    Duration best_in_trial_ = Duration::max();
};

}  // namespace softhca::device::policy
