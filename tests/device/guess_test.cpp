// The engine's guesses about its application and its machine, in made-up time.
#include <gtest/gtest.h>

#include "device/engine/rhythm.hpp"
#include "device/link/store_choice.hpp"

namespace softhca::device {
namespace {

using namespace std::chrono_literals;
using transport::Stores;

class Application : public ::testing::Test {
protected:
    /// Posts, and gets an answer without polling. Returns whether it came within a linger.
    bool exchange(int posts, transport::Duration delay = 2us) {
        for (int post = 1; post <= posts; ++post) {
            if (!rhythm.note_post()) continue;
            const bool is_answered = post == posts && delay < Rhythm::longest_linger;
            rhythm.note_linger(is_answered, std::min(delay, Rhythm::longest_linger) + without_core);
            ++lingers;
            if (is_answered) return true;
        }
        rhythm.note_message(false);
        return false;
    }
    int caught_in(int exchanges, int posts, transport::Duration delay = 2us) {
        int caught = 0;
        for (int i = 0; i < exchanges; ++i) caught += exchange(posts, delay) ? 1 : 0;
        return caught;
    }

    Rhythm rhythm;
    int lingers = 0;
    transport::Duration without_core{};  ///< in each linger
};

TEST_F(Application, ThatPlaysPingPongLingersInItsLastPostOnly) {
    EXPECT_EQ(caught_in(100, 2), 97);
    EXPECT_EQ(lingers, 97);
}

TEST_F(Application, ThatPollsForItsMessagesNeverLingers) {
    caught_in(10, 1);
    rhythm.note_message(true);
    for (int i = 0; i < 100; ++i) EXPECT_FALSE(rhythm.note_post());
}

TEST_F(Application, ThatKeepsManyRequestsInFlightNeverLingers) {
    caught_in(100, 16);
    EXPECT_EQ(lingers, 0);
}

TEST_F(Application, WhosePeerIsSlowRarelyLingersAndResumesWhenThatChanges) {
    caught_in(6400, 1, 1ms);
    EXPECT_LT(lingers, 120);
    EXPECT_GT(caught_in(1000, 1), 900);
}

TEST_F(Application, ThatLosesItsCoreInSomeLingersLosesLittleTimeToThem) {
    constexpr int exchanges = 20'000;
    transport::Duration lost{};
    for (int i = 0; i < exchanges; ++i) {
        const int before = lingers;
        without_core = lingers % 4 == 3 ? 3ms : 0ms;
        exchange(1);
        lost += (lingers - before) * without_core;
    }
    EXPECT_LT(lost / exchanges, 15us);
    without_core = 0ms;
    EXPECT_GT(caught_in(2000, 1), 1600);
}

TEST_F(Application, ThatWasStoppedInALingerSoonResumes) {
    caught_in(10, 1);
    without_core = 60s;
    exchange(1);
    without_core = 0s;
    EXPECT_GT(caught_in(2000, 1), 900);
}

TEST(StoreChoice, FollowsWhicheverIsFaster) {
    StoreChoice choice;
    transport::Time now;
    const auto laps_in = [&](Stores faster) {
        int laps = 0;
        for (int lap = 0; lap < 1000; ++lap) {
            laps += choice.current() == faster ? 1 : 0;
            choice.note_lap(now += choice.current() == faster ? 30us : 50us);
        }
        return laps;
    };
    EXPECT_GT(laps_in(Stores::cached), 950);
    EXPECT_GT(laps_in(Stores::streaming), 850);
    EXPECT_GT(laps_in(Stores::cached), 850);

    laps_in(Stores::streaming);
    choice.note_lap(now += 1s);
    EXPECT_EQ(choice.current(), Stores::cached) << "a trickle is served best from the cache";
}

}  // namespace
}  // namespace softhca::device
