#include "fabric/ipc/daemon_client.hpp"

#include "fabric/ipc/device_view.hpp"
#include "tests/support/fabric_fixture.hpp"

namespace softhca::tests {
namespace {

class DaemonClient : public FabricTest {
protected:
    /// The fabric lists the adapter for as long as the daemon remembers the handshake.
    std::size_t adapters_in_use() {
        return client.call(fabric::protocol::ListAdapters{}).adapters.size;
    }

    const fabric::DeviceView view = fabric::describe(fabric.settings());
    int handshakes = 0;
    fabric::DaemonClient client{fabric.settings(), [this](fabric::DaemonConnection& daemon) {
                                    fabric::protocol::Join request;
                                    request.adapters.add(view.devices.at(0).adapter);
                                    daemon.call(request);
                                    ++handshakes;
                                }};
    fabric::DaemonMessage message;
};

TEST_F(DaemonClient, ACallAfterTheDaemonsDeathRepeatsTheHandshakeOnce) {
    EXPECT_EQ(adapters_in_use(), 1U);
    EXPECT_EQ(handshakes, 1);
    fabric.kill_daemon();
    EXPECT_EQ(adapters_in_use(), 1U);
    EXPECT_EQ(adapters_in_use(), 1U);
    EXPECT_EQ(handshakes, 2);
}

TEST_F(DaemonClient, AFabricThatWasTakenDownIsNotStartedAgain) {
    fabric::take_down(fabric.settings());
    EXPECT_THAT(refusal_of([&] {
                    for (;;) adapters_in_use();  // the daemon may take a moment to hang up
                }),
                HasSubstr("was taken down"));
    EXPECT_EQ(client.socket(), -1);
    EXPECT_FALSE(fabric::FabricFolder::exists(fabric.settings()));
}

TEST_F(DaemonClient, AHangUpDisconnectsAndDropsWhatIsQueued) {
    const pid_t daemon = fabric.daemon_pid();
    kill(daemon, SIGSTOP);
    while (client.backlog() == 0) client.send(fabric::protocol::Lease{});
    kill(daemon, SIGKILL);
    EXPECT_TRUE(eventually([&] { return client.receive(message) == os::Transfer::closed; }));
    EXPECT_EQ(client.socket(), -1);
    client.send(fabric::protocol::Lease{});
    EXPECT_EQ(client.backlog(), 0U);

    client.connect();
    EXPECT_EQ(handshakes, 2);
    EXPECT_EQ(client.receive(message), os::Transfer::would_block);
}

}  // namespace
}  // namespace softhca::tests
