#include "device/engine/progress_thread.hpp"

#include <algorithm>
#include <bit>
#include <shared_mutex>
#include <thread>

#include "device/engine/courtesy.hpp"
#include "device/engine/engine.hpp"
#include "os/cpu.hpp"
#include "os/error.hpp"
#include "os/log.hpp"

namespace softhca::device {
namespace {

using namespace std::chrono_literals;
using transport::Duration;
using transport::Time;

constexpr Duration nap = 1ms;
constexpr Duration longest_nap = 4ms;
/// So long at most does spinning keep the thread from its descriptors and timers.
constexpr Duration longest_spin = 4ms;
constexpr Duration spin_limit = 50us;
constexpr Duration tidying_interval = 20ms;

/// A link without a doorbell is polled ever more rarely as it stays silent.
Duration polling_interval(Duration silence) {
    return std::clamp<Duration>(silence / 8, 20us, 8ms);
}

}  // namespace

ProgressThread::ProgressThread(Engine& engine) : engine_(engine), alarm_(engine.poller_) {}

void ProgressThread::start() {
    if (!thread_) thread_.emplace("softhca", [this] { run(); });
}

void ProgressThread::stop() {
    if (!thread_) return;
    is_stopping_ = true;
    wake_now();
    thread_.reset();
}

void ProgressThread::disown() {
    if (thread_) thread_->disown();
    thread_.reset();
}

void ProgressThread::wake_now() {
    sleeps_until_ = transport::at_once;
    alarm_.ring();
}

void ProgressThread::run() {
    for (Time until = transport::at_once; !is_stopping_;) {
        try {
            const bool was_called = wait(until);
            const Time next_duty = std::min(engine_.review_if_due(), engine_.resume_listeners());
            until = std::min(attend(was_called), next_duty);
        } catch (const std::exception& error) {
            os::warn_of("softhca: ", error);
            std::this_thread::sleep_for(100ms);  // the cause may well persist
            until = transport::at_once;
        }
    }
}

/// Returns whether something woke us before the time.
bool ProgressThread::wait(Time until) {
    std::optional<Duration> limit;
    if (until != transport::never) limit = std::max(until - Time::clock::now(), Duration::zero());
    bool was_called = false;
    engine_.poller_.wait(limit, [&](int descriptor) {
        was_called = true;
        if (descriptor == alarm_.descriptor()) {
            alarm_.silence();
        } else {
            engine_.handle(descriptor);
        }
    });
    sleeps_until_ = transport::at_once;
    return was_called;
}

/// Does what is to be done, and returns when to look again.
Time ProgressThread::attend(bool was_called) {
    bool is_polled = application_polls();
    bool is_busy = false;
    if ((was_called || !is_polled) && work() && !is_polled) {
        last_work_ = Time::clock::now();
        is_busy = spin();
        is_polled = application_polls();
    }

    const std::shared_lock lock(engine_.tables_);
    const Time now = Time::clock::now();
    engine_.run_timers(now);
    if (now >= next_tidying_) {
        engine_.inputs_.unwatch_idle();
        next_tidying_ = now + tidying_interval;
    }
    if (!is_polled) {
        polled_since_ = transport::never;
        return is_busy ? transport::at_once : prepare_to_sleep(now);
    }
    // The longer the application has been polling, the likelier it is to go on.
    polled_since_ = std::min(polled_since_, last_work_ = now);
    const Duration earned = std::min((now - polled_since_) / 8, engine_.timers_.earliest() - now);
    return now + std::clamp(earned, nap, longest_nap);
}

bool ProgressThread::application_polls() {
    return has_polled_.exchange(false, std::memory_order_relaxed) && !awaits_event_;
}

bool ProgressThread::work() {
    const std::shared_lock lock(engine_.tables_);
    return engine_.progress(Engine::Driver::thread);
}

/// More work often follows, and then this spares both sides the system calls. But it takes the
/// core from whoever else wants it, so it goes on only as long as it pays. Returns whether work
/// is still coming.
bool ProgressThread::spin() {
    if (awaits_event_) return false;
    if (is_stuck_beside_peer() && os::leave_this_cpu()) spinning_ = {};
    if (!spinning_.should_try()) return false;
    {
        const std::shared_lock lock(engine_.tables_);
        engine_.inputs_.disarm();
    }
    const Time start = last_work_;
    Time now = start;
    Courtesy& courtesy = Courtesy::of_this_thread();
    courtesy.note_work();
    while (now - last_work_ < spin_limit && now - start < longest_spin &&
           !has_polled_.load(std::memory_order_relaxed)) {
        // The clock costs more than a look, and would delay what comes.
        bool has_worked = false;
        for (int look = 0; look < 16; ++look) {
            has_worked |= work();
            // Twice, and after work too: each look takes away lines that a sender is about to fill.
            os::relax_cpu();
            os::relax_cpu();
        }
        now = Time::clock::now();
        if (has_worked) {
            last_work_ = now;
            courtesy.note_work();
        } else {
            courtesy.yield_if_due(now, spin_limit / 2);
        }
    }
    spinning_.record(last_work_ != start, now - last_work_ - spin_limit);
    return now - last_work_ < spin_limit && now - start >= longest_spin;
}

/// The kernel likes to wake us on the core of whoever rang. We then take turns with the peer, and
/// never run long enough to be moved, although another core may be idle. The sign of that is being
/// woken again and again in quick succession.
bool ProgressThread::is_stuck_beside_peer() {
    constexpr unsigned many = 16;
    if (last_work_ - std::exchange(last_waking_, last_work_) > 500us) quick_wakings_ = 0;
    if (++quick_wakings_ % many != 0) return false;
    // If moving does not help, every core is busy, and we try ever more rarely.
    return std::has_single_bit(quick_wakings_) || quick_wakings_ % 1024 == 0;
}

Time ProgressThread::prepare_to_sleep(Time now) {
    // Said before we look, so whoever adds work after our look knows to wake us.
    sleeps_until_ = transport::never;
    const bool has_doorbells = engine_.arm_doorbells();
    Time until = engine_.timers_.earliest();
    if (engine_.progress(Engine::Driver::thread) || engine_.inputs_.has_frames()) {
        last_work_ = until = now;
    } else if (!has_doorbells) {
        until = std::min(until, now + polling_interval(now - last_work_));
    }
    sleeps_until_ = until - now <= nap ? transport::at_once : until;
    return until;
}

}  // namespace softhca::device
