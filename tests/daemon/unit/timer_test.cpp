#include <memory>
#include <string>

#include "tests/daemon/unit/fixture.hpp"

namespace softhca::daemon {
namespace {

class Timers : public ManualLoop {
protected:
    int expiries = 0;
    Timer timer{loop, [this] { ++expiries; }};
};

TEST_F(Timers, ExpireOnceAtTheirDeadline) {
    timer.set(now + 10ms);
    advance(10ms - 1ns);
    EXPECT_EQ(expiries, 0);
    EXPECT_TRUE(timer.is_set());
    advance(1ns);
    EXPECT_EQ(expiries, 1);
    EXPECT_FALSE(timer.is_set());
    advance(1s);
    EXPECT_EQ(expiries, 1);
}

TEST_F(Timers, ExpireByDeadlineAndThenInTheOrderOfSetting) {
    std::string order;
    loop.after(2ms, [&] { order += 'c'; });
    loop.after(1ms, [&] { order += 'a'; });
    loop.after(1ms, [&] { order += 'b'; });
    advance(1s);
    EXPECT_EQ(order, "abc");
}

TEST_F(Timers, DoNotExpireOnceCancelled) {
    timer.set(now + 1ms);
    timer.cancel();
    advance(1s);
    timer.set(now + 1ms);
    timer.set(transport::never);
    advance(1s);
    EXPECT_EQ(expiries, 0);
}

TEST_F(Timers, DoNotExpireOnceDestroyed) {
    std::make_unique<Timer>(loop, [this] { ++expiries; })->set(now + 1ms);
    advance(1s);
    EXPECT_EQ(expiries, 0);
}

TEST_F(Timers, CanBeCancelledByAnEarlierOneThatIsDueTogetherWithThem) {
    loop.after(1ms, [this] { timer.cancel(); });
    timer.set(now + 1ms);
    advance(1ms);
    EXPECT_EQ(expiries, 0);
}

TEST_F(Timers, SetReplacesAnEarlierDeadline) {
    timer.set(now + 1ms);
    timer.set(now + 5ms);
    advance(4ms);
    EXPECT_EQ(expiries, 0);
    advance(1ms);
    EXPECT_EQ(expiries, 1);
}

TEST_F(Timers, SetWithinKeepsTheEarliestDeadline) {
    for (const auto delay : {9ms, 2ms, 5ms}) timer.set_within(delay);
    advance(2ms);
    EXPECT_EQ(expiries, 1);
    advance(1s);
    EXPECT_EQ(expiries, 1);
}

TEST_F(Timers, CanBeSetAgainByTheirOwnHandler) {
    Timer periodic(loop, [&] {
        ++expiries;
        periodic.set_within(1ms);
    });
    periodic.set_within(1ms);
    for (int i = 0; i < 3; ++i) advance(1ms);
    EXPECT_EQ(expiries, 3);
}

}  // namespace
}  // namespace softhca::daemon
