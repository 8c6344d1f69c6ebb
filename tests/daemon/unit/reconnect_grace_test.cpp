#include "daemon/cm/reconnect_grace.hpp"

#include <string>

#include "tests/daemon/unit/fixture.hpp"

namespace softhca::daemon {
namespace {

class Grace : public ManualLoop {
protected:
    /// The grace period of a daemon whose predecessor died with that many clients.
    cm::ReconnectGrace after_daemon_with(std::size_t clients) {
        cm::ReconnectGrace(loop, folder, {}).set_present(clients);
        return {loop, folder, [this] { log += '.'; }};
    }
    EventLoop::Handler logging(char letter) {
        return [this, letter] { log += letter; };
    }

    std::string log;
};

TEST_F(Grace, DelaysNothingIfNoClientIsMissing) {
    after_daemon_with(0).defer(3, logging('a'));
    EXPECT_EQ(log, "a");
}

TEST_F(Grace, EndsWhenTheLastClientHasReconnected) {
    auto grace = after_daemon_with(2);
    grace.defer(3, logging('a'));
    grace.defer(4, logging('b'));
    grace.count_reconnected();
    EXPECT_EQ(log, "");
    grace.count_reconnected();
    EXPECT_EQ(log, "a.b.");
}

TEST_F(Grace, EndsAfterASecondAndSkipsTheActionsOfClientsThatHaveGone) {
    auto grace = after_daemon_with(2);
    grace.defer(3, logging('a'));
    grace.defer(4, logging('b'));
    grace.cancel(3);
    advance(999ms);
    EXPECT_EQ(log, "");
    advance(1ms);
    EXPECT_EQ(log, "b.");
}

}  // namespace
}  // namespace softhca::daemon
