// The progress policy's decisions, in simulated time.
#include "device/progress_policy.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <vector>

namespace softhca::device::policy {
namespace {

using ::testing::ElementsAre;
using transport::Stores;

class Application : public ::testing::Test {
protected:
    /// Posts, and gets a reply without polling. Returns whether ibv_post_send waited for it.
    bool exchange(int posts, Duration delay = 2us) {
        for (int post = 1; post <= posts; ++post) {
            if (!detector.note_post()) continue;
            const bool got_reply = post == posts && delay < max_reply_wait;
            detector.note_wait(got_reply, std::min(delay, max_reply_wait) + without_core);
            ++waits;
            if (got_reply) return true;
        }
        detector.note_message(false);
        return false;
    }
    int caught_in(int exchanges, int posts, Duration delay = 2us) {
        int caught = 0;
        for (int i = 0; i < exchanges; ++i) caught += exchange(posts, delay) ? 1 : 0;
        return caught;
    }

    PingPongDetector detector;
    int waits = 0;
    Duration without_core{};  ///< in each wait
};

TEST_F(Application, ThatPlaysPingPongWaitsInItsLastPostOnly) {
    EXPECT_EQ(caught_in(100, 2), 97);
    EXPECT_EQ(waits, 97);
}

TEST_F(Application, ThatPollsForItsMessagesNeverWaits) {
    caught_in(10, 1);
    detector.note_message(true);
    for (int i = 0; i < 100; ++i) EXPECT_FALSE(detector.note_post());
    for (int i = 0; i < 100; ++i) {
        detector.note_message(true);
        EXPECT_FALSE(detector.note_post());
    }
}

TEST_F(Application, ThatKeepsManyRequestsInFlightNeverWaits) {
    caught_in(100, 16);
    EXPECT_EQ(waits, 0);
}

TEST_F(Application, WhosePeerIsSlowRarelyWaitsAndResumesWhenThatChanges) {
    caught_in(6400, 1, 1ms);
    EXPECT_LT(waits, 120);
    EXPECT_GT(caught_in(1000, 1), 900);
}

TEST_F(Application, ThatLosesItsCoreInSomeWaitsLosesLittleTimeToThem) {
    constexpr int exchanges = 20'000;
    Duration lost{};
    for (int i = 0; i < exchanges; ++i) {
        const int before = waits;
        without_core = waits % 4 == 3 ? 3ms : 0ms;
        exchange(1);
        lost += (waits - before) * without_core;
    }
    EXPECT_LT(lost / exchanges, 15us);
    without_core = 0ms;
    EXPECT_GT(caught_in(2000, 1), 1600);
}

TEST_F(Application, ThatWasStoppedInAWaitSoonResumes) {
    caught_in(10, 1);
    without_core = 60s;
    exchange(1);
    without_core = 0s;
    EXPECT_GT(caught_in(2000, 1), 900);
}

class IdlePoller : public ::testing::Test {
protected:
    /// Polls in vain until it yields, and returns how many microseconds that took.
    long microseconds_until_yield(Duration max_interval = max_yield_interval) {
        const Time start = now;
        while (!backoff.should_yield(now, max_interval)) now += 1us;
        const long waited = (now - start) / 1us;
        backoff.note_yield(now, yield_length, [&] { return is_core_shared; });
        now += yield_length;
        return waited;
    }
    std::vector<long> intervals(int yields) {
        std::vector<long> all;
        while (std::ssize(all) < yields) all.push_back(microseconds_until_yield());
        return all;
    }

    PollBackoff backoff;
    Time now;
    Duration yield_length = 300ns;
    bool is_core_shared = false;
};

TEST_F(IdlePoller, AloneOnItsCoreYieldsMoreAndMoreRarely) {
    EXPECT_THAT(intervals(6), ElementsAre(20, 40, 80, 160, 320, 320));
    EXPECT_EQ(microseconds_until_yield(25us), 25) << "a brief wait must still yield";
}

TEST_F(IdlePoller, ThatSharesItsCoreYieldsAtOnceUntilThatEnds) {
    yield_length = 10us;
    is_core_shared = true;
    EXPECT_EQ(microseconds_until_yield(), 20);
    EXPECT_THAT(intervals(100), ::testing::Each(0));

    yield_length = 300ns;
    is_core_shared = false;
    intervals(eager_yields + 1);
    EXPECT_GT(microseconds_until_yield(), 0);
}

TEST_F(IdlePoller, UnderATracerDoesNotTakeItsCoreForShared) {
    yield_length = 10us;
    EXPECT_THAT(intervals(3), ElementsAre(20, 40, 80));
}

TEST_F(IdlePoller, StartsItsIntervalAnewAfterWork) {
    EXPECT_FALSE(backoff.should_yield(now));
    backoff.note_work();
    now += 1s;
    EXPECT_EQ(microseconds_until_yield(), 20);
}

class ProgressThreadSchedule : public ::testing::Test {
protected:
    /// Spins after a frame, while more arrive at this interval. Returns how long it has spun.
    Duration spin(Duration interval) {
        const Time start = now;
        schedule.note_work(start);
        if (!schedule.should_spin()) return 0us;
        while (schedule.should_keep_spinning(start, now)) {
            now += 1us;
            if ((now - start) % interval == 0us) schedule.note_work(now);
        }
        is_still_busy = schedule.end_spin(start, now);
        return now - start;
    }

    ThreadSchedule schedule;
    Time now = Time() + 1h;
    bool is_still_busy = false;
};

TEST_F(ProgressThreadSchedule, SpinsThroughSteadyTrafficButBreaksOffForItsOtherWork) {
    EXPECT_EQ(spin(10us), max_spin);
    EXPECT_TRUE(is_still_busy);
    EXPECT_EQ(spin(1s), max_idle_spin);
    EXPECT_FALSE(is_still_busy);
}

TEST_F(ProgressThreadSchedule, RarelySpinsForSparseTrafficAndResumesWhenThatChanges) {
    Duration wasted{};
    for (int frame = 0; frame < 1000; ++frame) wasted += spin(200us);
    EXPECT_LT(wasted / 1000, 2us);

    int skipped = 0;
    while (spin(10us) == 0us) ++skipped;
    EXPECT_LE(skipped, 64);
    EXPECT_EQ(spin(10us), max_spin);
}

TEST_F(ProgressThreadSchedule, ChecksLessOftenOnAProgramThatKeepsPolling) {
    EXPECT_EQ(schedule.next_check(now, transport::never), now + 1ms);
    now += 16ms;
    EXPECT_EQ(schedule.next_check(now, transport::never), now + 2ms);
    now += 1s;
    EXPECT_EQ(schedule.next_check(now, transport::never), now + 4ms);
    EXPECT_EQ(schedule.next_check(now, now + 3ms), now + 3ms) << "a timer is due";

    schedule.note_polling_stopped();
    EXPECT_EQ(schedule.next_check(now, transport::never), now + 1ms);
}

TEST_F(ProgressThreadSchedule, PollsASilentLinkWithoutADoorbellMoreAndMoreRarely) {
    schedule.note_work(now);
    EXPECT_EQ(schedule.next_poll(now), now + 20us);
    EXPECT_EQ(schedule.next_poll(now + 8ms), now + 9ms);
    EXPECT_EQ(schedule.next_poll(now + 1s), now + 1s + 8ms);
}

TEST(PortPolling, GoesOnBesideProgramsThatYieldToo) {
    PortPolling polling;
    const Time now = Time() + 1h;
    polling.note_idle(now - 40us, now);
    EXPECT_TRUE(polling.should_poll(now));
}

TEST(PortPolling, PausesAfterLosingATimeSliceButStillServesThePort) {
    PortPolling polling;
    const Time now = Time() + 1h;
    polling.note_idle(now - 3ms, now);
    EXPECT_FALSE(polling.should_poll(now + 47ms));
    EXPECT_TRUE(polling.should_poll(now + 48ms));
    EXPECT_EQ(polling.next_step(now, true), now + 48ms) << "the interrupt wakes it meanwhile";
    EXPECT_EQ(polling.next_step(now, false), now + 200us);

    polling.note_idle(now, now + 1h);
    EXPECT_TRUE(polling.should_poll(now + 1h + 160ms)) << "the process was only stopped";
}

class RingWriter : public ::testing::Test {
protected:
    RingWriter() {
        while (written < recent_flushes) write();
        read = written;
    }

    void write() {
        ++written;
        watch.note_flush();
    }
    /// Returns the times, in microseconds from now, at which it wakes the reader.
    std::vector<long> wakes_within(
        Duration length, const std::function<void()>& meanwhile = [] {}) {
        std::vector<long> wakes;
        for (const Time start = now; now < start + length; now += 1us) {
            meanwhile();
            if (watch.is_due(now) && watch.should_wake(now, written, read))
                wakes.push_back((now - start) / 1us);
        }
        return wakes;
    }

    UnreadFrameWatch watch;
    Time now;
    std::uint64_t written = 0;
    std::uint64_t read = 0;
};

TEST_F(RingWriter, WakesAStalledReaderOnce) {
    write();
    EXPECT_THAT(wakes_within(1ms), ElementsAre(60));
}

TEST_F(RingWriter, IsQuickerWithAReaderThatHasJustStalled) {
    write();
    wakes_within(1ms);
    read = written;
    write();
    EXPECT_THAT(wakes_within(1ms), ElementsAre(10));
}

TEST_F(RingWriter, LeavesASlowReaderAlone) {
    written += 1'000'000;
    EXPECT_THAT(wakes_within(1ms, [&] { ++read; }), ElementsAre());
}

TEST(NonTemporalTuner, FollowsWhicheverIsFaster) {
    NonTemporalTuner tuner;
    Time now;
    const auto laps_in = [&](Stores faster) {
        int laps = 0;
        for (int lap = 0; lap < 1000; ++lap) {
            laps += tuner.current() == faster ? 1 : 0;
            tuner.note_lap(now += tuner.current() == faster ? 30us : 50us);
        }
        return laps;
    };
    EXPECT_GT(laps_in(Stores::cached), 950);
    EXPECT_GT(laps_in(Stores::streaming), 850);
    EXPECT_GT(laps_in(Stores::cached), 850);

    laps_in(Stores::streaming);
    tuner.note_lap(now += 1s);
    EXPECT_EQ(tuner.current(), Stores::cached) << "a trickle is served best from the cache";
}

}  // namespace
}  // namespace softhca::device::policy
