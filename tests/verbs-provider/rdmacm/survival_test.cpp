// Event channels, bad input, and the deaths of peers, parents and the daemon.
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <random>
#include <thread>

#include "fabric/ipc/cm_protocol.hpp"
#include "fabric/ipc/device_view.hpp"
#include "os/race_detector.hpp"
#include "tests/support/scratch_fabric.hpp"
#include "tests/verbs-provider/rdmacm/daemon.hpp"
#include "tests/verbs-provider/rdmacm/support.hpp"

namespace softhca::tests {
namespace {

TEST(Channels, AreReadableExactlyWhileAnEventIsPending) {
    const EventChannel channel, other;
    ASSERT_EQ(fcntl(channel.descriptor(), F_SETFL, O_NONBLOCK), 0);
    rdma_cm_event* none = nullptr;
    EXPECT_EQ(errno_of(rdma_get_cm_event(channel.channel.get(), &none)), EAGAIN);
    CmId(channel).start_resolving("127.0.0.1", service_port);
    EXPECT_FALSE(is_readable(channel.descriptor()));

    const CmId migrant(channel);
    migrant.start_resolving("127.0.0.1", service_port);
    ASSERT_TRUE(is_readable(channel.descriptor(), default_limit));
    ASSERT_EQ(rdma_migrate_id(migrant.id, other.channel.get()), 0);
    EXPECT_FALSE(is_readable(channel.descriptor()));
    EXPECT_EQ(other.expect(RDMA_CM_EVENT_ADDR_RESOLVED).id, migrant.id);
    EXPECT_FALSE(is_readable(other.descriptor()));
}

/// As librdmacm writes them.
template <typename... Words>
int write_command(const EventChannel& channel, std::uint32_t number, std::uint32_t response_size,
                  Words... body) {
    const std::uint32_t sizes = htole32(response_size << 16 | 4 * sizeof...(body));
    const std::array words{number, sizes, static_cast<std::uint32_t>(body)...};
    return write(channel.descriptor(), words.data(), sizeof words) < 0 ? errno : 0;
}

int await_event(const EventChannel& channel, std::array<std::uint32_t, 128>& event) {
    const auto address = reinterpret_cast<std::uint64_t>(event.data());
    return write_command(channel, 12, sizeof event, address, address >> 32);
}

TEST(Channels, AWaitEndsWithASignalOrACancellation) {
    EventChannel channel;
    static std::array<std::uint32_t, 128> event;
    static std::atomic<int> outcome;
    const auto wait_twice = [](void* waited) -> void* {
        outcome = await_event(*static_cast<EventChannel*>(waited), event);
        await_event(*static_cast<EventChannel*>(waited), event);
        return nullptr;
    };
    struct sigaction interrupt {};
    interrupt.sa_handler = [](int) {};
    sigaction(SIGUSR1, &interrupt, nullptr);
    pthread_t thread{};
    ASSERT_EQ(pthread_create(&thread, nullptr, wait_twice, &channel), 0);
    EXPECT_TRUE(eventually([&] { return outcome != 0 || pthread_kill(thread, SIGUSR1) != 0; }));
    EXPECT_EQ(outcome, EINTR);
    pthread_cancel(thread);
    pthread_join(thread, nullptr);
    CmId(channel).resolve("127.0.0.1", service_port);
}

TEST(Channels, CarryTheProgramsOwnEvents) {
    const EventChannel channel;
    // Without the library, whose older releases know no such event.
    std::uint32_t id = 0;
    const auto answer = reinterpret_cast<std::uint64_t>(&id);
    ASSERT_EQ(write_command(channel, 0, sizeof id, 1, 0, answer, answer >> 32, RDMA_PS_TCP, 0), 0);
    constexpr std::uint32_t user_event = 18;
    ASSERT_EQ(write_command(channel, 24, 0, id, 0, user_event, 5, 1234, 0), 0);
    std::array<std::uint32_t, 128> event{};
    ASSERT_EQ(await_event(channel, event), 0);
    EXPECT_THAT((std::array{event[3], event[4], event[5]}), ElementsAre(user_event, 5, 1234));
}

TEST(Channels, RefuseMalformedCommands) {
    const EventChannel channel;
    EXPECT_EQ(write(channel.descriptor(), "abc", 3), -1);
    EXPECT_EQ(errno, EINVAL);
    for (std::uint32_t number = 0; number < 30; ++number) {
        EXPECT_EQ(write_command(channel, number, 0), EINVAL) << number;
        EXPECT_EQ(write_command(channel, number, 0, 999, 999, 999, 999, 999, 999), EINVAL)
            << number;
    }
}

template <typename Body>
void send_noise(int socket, std::minstd_rand& random) {
    std::array<std::uint8_t, sizeof(Body)> bytes{};
    for (std::uint8_t& byte : bytes) {
        byte = static_cast<std::uint8_t>(random() % (random() % 4 == 0 ? 256 : 2));
    }
    pollfd room{socket, POLLOUT, 0};
    poll(&room, 1, -1);
    fabric::DaemonMessage::send(socket, std::bit_cast<Body>(bytes));
}

TEST(Daemon, NoiseFromOneClientHarmsNoOther) {
    namespace cm = fabric::cm;
    Parties parties;
    parties.listener.listen("0.0.0.0", service_port);
    fabric::DaemonConnection noisy = connect_to_daemon();
    cm::Attach attach;
    attach.adapters.add(fabric::describe(fabric::Settings::from_environment()).devices[0].adapter);
    noisy.call(attach);
    std::minstd_rand random;
    for (int round = 0; round < 200; ++round) {
        send_noise<cm::BindRequest>(noisy.socket(), random);
        send_noise<cm::Connect>(noisy.socket(), random);
        send_noise<cm::CmCommand>(noisy.socket(), random);
        send_noise<cm::Rebind>(noisy.socket(), random);
        send_noise<cm::Resume>(noisy.socket(), random);
    }
    parties.establish();
    EXPECT_TRUE(noisy.is_open());
    send_noise<cm::CmEvent>(noisy.socket(), random);
    EXPECT_TRUE(eventually([&] { return !noisy.is_open(); }));
    EXPECT_TRUE(parties.client.reaches_peer());
}

TEST(Daemon, RefusesAMalformedAdapter) {
    fabric::Adapter adapter =
        fabric::describe(fabric::Settings::from_environment()).devices[0].adapter;
    adapter.gids[0] = {};
    fabric::cm::Attach attach;
    attach.adapters.add(adapter);
    EXPECT_ANY_THROW(connect_to_daemon().call(attach));
    Parties parties;
    parties.listener.listen("0.0.0.0", service_port);
    parties.establish();
}

/// Accepts one connection, and keeps it until it is killed.
void serve_one(const SideChannel& test) {
    Parties own;
    own.listener.listen("0.0.0.0", service_port);
    test.meet();
    own.server.emplace(own.server_side, own.server_side.expect(RDMA_CM_EVENT_CONNECT_REQUEST));
    own.server->accept();
    own.server_side.expect(RDMA_CM_EVENT_ESTABLISHED);
    test.meet();
    pause();
}

class WithServer : public ::testing::Test {
protected:
    WithServer() { server.meet(); }

    void connect() const {
        client.call("127.0.0.1", service_port);
        channel.expect(RDMA_CM_EVENT_ESTABLISHED);
        server.meet();
    }

    Peer server{serve_one};
    EventChannel channel;
    CmId client{channel};
};

TEST_F(WithServer, ItsDeathDisconnectsAndFreesItsPort) {
    connect();
    EXPECT_EQ(CmId(channel).try_bind("0.0.0.0", service_port), EADDRNOTAVAIL);
    server.kill();
    EXPECT_EQ(CmId(channel).try_bind("0.0.0.0", service_port), 0);
    channel.expect(RDMA_CM_EVENT_DISCONNECTED);
}

TEST_F(WithServer, ItsDeathRejectsThoseWhoWait) {
    server.stop();
    client.call("127.0.0.1", service_port);
    server.kill();
    channel.expect(RDMA_CM_EVENT_REJECTED);
}

TEST_F(WithServer, AConnectionThatEndedWithTheDaemonIsDisconnected) {
    connect();
    server.stop();
    kill_running_daemon();
    server.kill();
    channel.expect(RDMA_CM_EVENT_DISCONNECTED);
}

TEST_F(WithServer, AnotherFabricUsesTheSamePort) {
    if (is_sanitized) GTEST_SKIP() << "rping cannot load a sanitized provider";
    connect();
    const ScratchFabric other;
    const std::string port = std::to_string(service_port);
    Process twin(other.command("run", {"--", "stdbuf", "-oL", "rping", "-sd", "-p", port}));
    EXPECT_TRUE(twin.wait_for_output("rdma_listen")) << twin.output();
}

TEST(Daemon, PortsListenersAndConnectionsOutliveIt) {
    Parties parties;
    parties.listener.listen("0.0.0.0", service_port);
    parties.establish();
    const EventChannel channel;
    const CmId unanswered(channel), late(channel);
    unanswered.call("127.0.0.1", service_port);
    const CmId ignored(parties.server_side,
                       parties.server_side.expect(RDMA_CM_EVENT_CONNECT_REQUEST));

    kill_running_daemon();
    channel.expect(RDMA_CM_EVENT_UNREACHABLE);
    EXPECT_EQ(CmId(channel).try_bind("0.0.0.0", service_port), EADDRNOTAVAIL);
    late.call("127.0.0.1", service_port);
    const CmId welcome(parties.server_side,
                       parties.server_side.expect(RDMA_CM_EVENT_CONNECT_REQUEST));
    EXPECT_TRUE(parties.client.reaches_peer());
    EXPECT_FALSE(is_readable(parties.client_side.descriptor()));
    ASSERT_EQ(rdma_disconnect(parties.client.id), 0);
    parties.server_side.expect(RDMA_CM_EVENT_DISCONNECTED);
}

TEST(Daemon, TakingTheFabricDownRemovesTheDevice) {
    Parties parties;
    parties.listener.listen("0.0.0.0", service_port);
    fabric::take_down(fabric::Settings::from_environment());
    parties.server_side.expect(RDMA_CM_EVENT_DEVICE_REMOVAL);
    EXPECT_EQ(parties.client.try_bind("0.0.0.0", 0), ENODEV);
}

class Forks : public ::testing::Test {
protected:
    void SetUp() override {
        if (os::race_detector::is_present()) {
            GTEST_SKIP() << "ThreadSanitizer allows no thread in the child of a threaded process";
        }
    }
};

TEST_F(Forks, AChildTidiesUpAndStartsAnewWithoutHarmingItsParent) {
    std::optional<Parties> parties(std::in_place);
    parties->listener.listen("0.0.0.0", service_port);
    Peer child([&](const SideChannel& parent) {
        parties.reset();
        const EventChannel channel;
        const CmId client(channel);
        client.call("127.0.0.1", service_port);
        parent.meet();
    });
    child.meet();
    EXPECT_EQ(child.wait(), 0);
    const CmId heard(parties->server_side,
                     parties->server_side.expect(RDMA_CM_EVENT_CONNECT_REQUEST));
}

TEST_F(Forks, AServerThatDaemonisesGoesOnListening) {
    Peer founder([](const SideChannel& test) {
        Parties own;
        own.listener.listen("0.0.0.0", service_port);
        if (fork() != 0) _exit(0);
        setsid();
        if (fork() != 0) _exit(0);
        test.meet();
        const CmEvent request = own.server_side.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
        rdma_reject(request.id, "grandchild", 10);
        _exit(0);
    });
    founder.meet();
    ASSERT_EQ(founder.wait(), 0);
    const EventChannel channel;
    const CmId client(channel);
    client.call("127.0.0.1", service_port);
    EXPECT_EQ(channel.expect(RDMA_CM_EVENT_REJECTED).words(), "grandchild");
}

TEST_F(Forks, ARequestThatTheParentLeavesUnansweredGoesToTheHeir) {
    Peer founder([](const SideChannel& test) {
        Parties own;
        own.listener.listen("0.0.0.0", service_port);
        if (fork() != 0) _exit(is_readable(own.server_side.descriptor(), default_limit) ? 0 : 1);
        setsid();
        test.meet();
        test.meet();
        rdma_reject(own.server_side.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id, "heir", 4);
        _exit(0);
    });
    const EventChannel channel;
    const CmId client(channel);
    founder.meet();
    client.call("127.0.0.1", service_port);
    ASSERT_EQ(founder.wait(), 0);
    founder.meet();
    EXPECT_EQ(channel.expect(RDMA_CM_EVENT_REJECTED).words(), "heir");
}

TEST_F(Forks, ARequestThatComesBeforeTheHeirWaitsForIt) {
    Peer founder([](const SideChannel& test) {
        Parties own;
        own.listener.listen("0.0.0.0", service_port);
        if (fork() != 0) _exit(0);
        test.meet();
        test.meet();
        setsid();
        rdma_reject(own.server_side.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id, "heir", 4);
        _exit(0);
    });
    const EventChannel channel;
    const CmId client(channel);
    ASSERT_EQ(CmId(channel).try_bind("0.0.0.0", 0), 0);  // so that the call below is prompt
    ASSERT_EQ(founder.wait(), 0);
    founder.meet();  // until the heir has run, it holds the founder's socket to the daemon open
    client.call("127.0.0.1", service_port);
    founder.meet();
    EXPECT_EQ(channel.expect(RDMA_CM_EVENT_REJECTED).words(), "heir");
}

TEST_F(Forks, SetsidInAChildOfVforkLeavesTheCallerAlone) {
    Parties parties;
    parties.listener.listen("0.0.0.0", service_port);
    Peer worker([](const SideChannel&) {
        // NOLINTNEXTLINE(clang-analyzer-*): Python's subprocess does just this
        if (vfork() == 0) _exit(setsid() < 0 ? 1 : 0);
        const EventChannel channel;
        EXPECT_EQ(CmId(channel).try_bind("0.0.0.0", service_port + 1), 0);
    });
    EXPECT_EQ(worker.wait(), 0);
}

}  // namespace
}  // namespace softhca::tests
