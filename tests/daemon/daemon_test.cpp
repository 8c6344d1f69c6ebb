#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <list>
#include <set>

#include "fabric/membership.hpp"
#include "tests/support/fabric_fixture.hpp"

namespace softhca::tests {
namespace {

using fabric::Membership;

class Daemon : public FabricTest {
protected:
    void set_last_block(std::uint32_t block) const {
        const fabric::FabricFolder folder(fabric.settings());
        fabric::QpDirectory::open_in(folder.state()).contents().last_block = block;
    }

    Membership join(const Environment& variables = {}) const {
        const fabric::Settings settings = fabric.settings(variables);
        return {settings, fabric::describe(settings)};
    }
    fabric::DeviceView view_with(const Environment& variables = {}) const {
        return fabric::describe(fabric.settings(variables));
    }
    os::Descriptor raw_connection() const {
        return os::connect_in(fabric::FabricFolder(fabric.settings()).state(),
                              fabric::protocol::daemon_socket_name);
    }

    /// Waits for `answer`. False if the daemon hangs up instead.
    bool is_answered(const os::Descriptor& socket) {
        os::Transfer outcome{};
        EXPECT_TRUE(eventually(
            [&] { return (outcome = answer.receive(socket.get())) != os::Transfer::would_block; }));
        return outcome == os::Transfer::done;
    }
    static void send_header(const os::Descriptor& socket, const fabric::MessageHeader& header) {
        os::send_message(socket.get(),
                         {reinterpret_cast<const std::uint8_t*>(&header), sizeof header});
    }

    fabric::DaemonMessage answer;
};

TEST_F(Daemon, TheDefaultAdapterAnswersForLoopbackFirst) {
    const fabric::DeviceView view = view_with();
    ASSERT_EQ(view.devices.size(), 1U);
    const auto& gids = view.devices[0].adapter.gids;
    EXPECT_TRUE(gids[0].is_link_local());
    for (const int index : {1, 2, 3}) EXPECT_EQ(os::text(gids[index]), "127.0.0.1");
}

TEST_F(Daemon, TheTreeShowsEachDeviceBelowAParentOfItsOwn) {
    const fs::path root =
        view_with({{"SOFTHCA_ADDRESS", "127.0.0.2, 2001:db8::7"}, {"SOFTHCA_NAME", "mlx5_0"}})
            .sysfs_root;
    const fs::path first = root / "class/infiniband/mlx5_0";
    EXPECT_EQ(contents_of(first / "node_guid"), "0200:0000:7f00:0002\n");
    EXPECT_EQ(contents_of(first / "ports/1/gids/0"), "fe80:0000:0000:0000:0200:0000:7f00:0002\n");
    EXPECT_EQ(contents_of(first / "ports/1/gids/3"), "0000:0000:0000:0000:0000:ffff:7f00:0002\n");
    EXPECT_EQ(contents_of(first / "ports/1/gid_attrs/ndevs/1"), "lo\n");
    EXPECT_TRUE(fs::is_directory(first / "device/net/lo"));

    const fs::path second = root / "class/infiniband/mlx5_1";
    EXPECT_EQ(contents_of(second / "ports/1/gids/1"), "2001:0db8:0000:0000:0000:0000:0000:0007\n");
    EXPECT_EQ(fs::read_symlink(second), "../../devices/platform/softhca.1/infiniband/mlx5_1");
    EXPECT_EQ(fs::read_symlink(second / "device"), "../../../softhca.1");
    EXPECT_EQ(contents_of(root / "class/infiniband_verbs/uverbs1/ibdev"), "mlx5_1\n");
    EXPECT_TRUE(fs::is_regular_file(root / "dev/infiniband/uverbs1"));
}

TEST_F(Daemon, ExitsAfterItsLastUserAndTheNextOneLeavesTheTreeAlone) {
    const fs::path device = fs::path(view_with().sysfs_root) / "class/infiniband/softhca0";
    const auto written = fs::last_write_time(device);
    std::optional member(join());
    const fs::path program = os::text("/proc/", fabric.daemon_pid(), "/fd/0");
    ASSERT_TRUE(fs::is_symlink(program));

    member.reset();
    std::error_code gone;
    EXPECT_TRUE(eventually([&] { return !fs::is_symlink(program, gone); }));
    EXPECT_TRUE(fs::exists(device));
    view_with();
    EXPECT_EQ(fs::last_write_time(device), written);
}

TEST_F(Daemon, TakesNothingFromTheProcessThatStartsIt) {
    const os::Descriptor inheritable(dup2(STDERR_FILENO, 200));
    const Membership member = join();
    const pid_t pid = fabric.daemon_pid();
    const fs::path process = os::text("/proc/", pid);
    EXPECT_NE(getsid(pid), getsid(0));
    EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1);
    EXPECT_EQ(contents_of(process / "environ"), "");
    EXPECT_EQ(fs::read_symlink(process / "cwd"), "/");
    EXPECT_EQ(fs::read_symlink(process / "fd/2"), "/dev/null");
    EXPECT_FALSE(fs::is_symlink(process / "fd/200"));
}

TEST_F(Daemon, OptionsThatContradictAnAdapterInUseAreRefused) {
    std::optional member(join({{"SOFTHCA_MTU", "1024"}}));
    EXPECT_EQ(view_with().devices[0].adapter.mtu, 1024U);
    EXPECT_THAT(refusal_of([&] {
                    view_with({{"SOFTHCA_MTU", "512"}});
                }),
                AllOf(HasSubstr("--mtu 512"), HasSubstr("in use with --mtu 1024")));
    EXPECT_EQ(view_with({{"SOFTHCA_ADDRESS", "127.0.0.2"}}).devices[0].adapter.mtu, 4096U);

    member.reset();
    EXPECT_EQ(view_with({{"SOFTHCA_MTU", "512"}}).devices[0].adapter.mtu, 512U);
}

TEST_F(Daemon, LeasesAreUniqueOverManyMembers) {
    std::list<Membership> members;
    std::set<std::uint32_t> leased;
    for (int i = 0; i < 50; ++i) members.push_back(join());
    for (int round = 0; round < 4; ++round) {
        for (Membership& member : members) {
            const std::uint32_t first = member.lease_block();
            EXPECT_TRUE(leased.insert(first).second);
            EXPECT_EQ(members.front().owner_of(first), member.id());
            EXPECT_EQ(members.back().owner_of(first + fabric::qp_block_size - 1), member.id());
        }
    }
    EXPECT_GE(*leased.begin(), fabric::qp_block_size);
}

// Containers that share no volume each have a fabric of their own, at the same path.
TEST_F(Daemon, FabricsAtTheSamePathNumberTheirQpsDifferently) {
    std::set<std::uint32_t> starts;
    for (int i = 0; i < 3; ++i) {
        starts.insert(join().lease_block());
        fabric::take_down(fabric.settings());
    }
    EXPECT_GT(starts.size(), 1U);
}

TEST_F(Daemon, LeasesWrapAroundTheReservedNumbers) {
    Membership member = join();
    set_last_block(0);
    const std::uint32_t first = member.lease_block();
    EXPECT_EQ(first, fabric::qp_block_size);
    set_last_block(fabric::qp_block_count - 3);
    EXPECT_EQ(member.lease_block(), 0xfffe00U);
    EXPECT_EQ(member.lease_block(), first + fabric::qp_block_size);
}

TEST_F(Daemon, AKilledMembersNumbersAreFreedButNotReusedSoon) {
    Membership survivor = join();
    set_last_block(0);
    const pid_t child = fork();
    if (child == 0) {
        Membership victim = join();
        victim.lease_block();
        pause();
    }
    const std::uint32_t qpn = fabric::qp_block_size;
    EXPECT_TRUE(eventually([&] { return survivor.owner_of(qpn) != 0; }));
    const fabric::MemberId victim = survivor.owner_of(qpn);
    EXPECT_TRUE(survivor.connect_to(victim));

    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
    EXPECT_TRUE(eventually([&] { return survivor.owner_of(qpn) == 0; }));
    EXPECT_FALSE(survivor.connect_to(victim));
    EXPECT_FALSE(fs::exists(fabric.folder() / fabric::state_folder_name /
                            fabric::member_socket_name(victim)));
    EXPECT_GT(survivor.lease_block(), qpn);
}

TEST_F(Daemon, AForkedChildsCopyGoesWithoutHarm) {
    std::optional<Membership> parent(join());
    const std::uint32_t qpn = parent->lease_block();
    const pid_t child = fork();
    if (child == 0) {
        parent.reset();
        _exit(0);
    }
    waitpid(child, nullptr, 0);
    fabric.kill_daemon();
    const Membership other = join();
    EXPECT_EQ(other.owner_of(qpn), parent->id());
    EXPECT_TRUE(other.connect_to(parent->id()));
}

TEST_F(Daemon, ItsSuccessorKeepsTheLivingAndReclaimsTheDead) {
    Membership living = join({{"SOFTHCA_MTU", "1024"}});
    std::optional<Membership> dying(join());
    const std::uint32_t kept = living.lease_block();
    const std::uint32_t lost = dying->lease_block();
    const fabric::MemberId last_id = dying->id();

    fabric.kill_daemon();
    EXPECT_TRUE(dying->connect_to(living.id()));
    EXPECT_TRUE(os::accept_from(living.listener()));
    dying.reset();

    EXPECT_GT(living.lease_block(), lost);
    const Membership newcomer = join();
    EXPECT_GT(newcomer.id(), last_id);
    EXPECT_EQ(newcomer.owner_of(kept), living.id());
    EXPECT_EQ(newcomer.owner_of(lost), 0U);
    EXPECT_EQ(view_with().devices[0].adapter.mtu, 1024U);
}

TEST_F(Daemon, RejoiningRestartsAKilledDaemonButNotAFabricThatIsDown) {
    Membership member = join();
    fabric.kill_daemon();
    member.rejoin();
    EXPECT_NE(fabric.daemon_pid(), 0);

    fabric::take_down(fabric.settings());
    pollfd hang_up{member.daemon_socket(), POLLIN, 0};
    ASSERT_EQ(poll(&hang_up, 1, std::chrono::milliseconds(default_limit).count()), 1);
    member.rejoin();
    EXPECT_EQ(member.daemon_socket(), -1);
    EXPECT_THAT(refusal_of([&] { member.lease_block(); }), HasSubstr("taken down"));
    EXPECT_FALSE(fs::exists(fabric.folder()));
}

TEST_F(Daemon, ClientsThatMeetOneThatIsLeavingGetTheNext) {
    const char* script = R"(for _ in $(seq 20); do "$0" down --fabric "$1" || exit; done)";
    Process stopper({"sh", "-c", script, SOFTHCA_COMMAND, fabric.folder()});
    EXPECT_TRUE(eventually([&] {
        EXPECT_EQ(view_with().devices.size(), 1U);
        return stopper.wait(std::chrono::seconds(0)).has_value();
    }));
    EXPECT_EQ(stopper.wait(), 0) << stopper.output();
}

TEST_F(Daemon, AMalformedMessageClosesOnlyItsSender) {
    Membership member = join();
    const pid_t daemon = fabric.daemon_pid();
    for (const std::size_t size : {1, 32, 100'000}) {
        const os::Descriptor socket = raw_connection();
        os::send_message(socket.get(), std::vector<std::uint8_t>(size, 0x5a));
        EXPECT_FALSE(is_answered(socket));
    }
    for (const auto kind : {fabric::MessageKind::describe, fabric::MessageKind{999}}) {
        const os::Descriptor socket = raw_connection();
        send_header(socket, {.kind = kind});
        EXPECT_FALSE(is_answered(socket));
    }
    EXPECT_EQ(member.owner_of(member.lease_block()), member.id());
    EXPECT_EQ(fabric.daemon_pid(), daemon);
}

TEST_F(Daemon, RequestsThatMakeNoSenseAreRefused) {
    namespace protocol = fabric::protocol;
    fabric::DaemonConnection daemon{fabric::FabricFolder(fabric.settings())};
    protocol::Describe describe;
    describe.devices.add({decltype(protocol::WantedDevice::name)::of("a/b")});
    EXPECT_THAT(refusal_of([&] { daemon.call(describe); }), HasSubstr("cannot be the name"));
    EXPECT_THAT(refusal_of([&] { daemon.call(protocol::Lease{}); }), HasSubstr("only a member"));
    EXPECT_THAT(refusal_of([&] { daemon.call(protocol::Join{7}); }), HasSubstr("no member 7"));
}

TEST_F(Daemon, AClientThatNeverReadsHoldsNobodyUp) {
    Membership member = join();
    const os::Descriptor deaf = raw_connection();
    EXPECT_TRUE(eventually([&] {
        for (int i = 0; i < 100; ++i)
            fabric::DaemonMessage::send(deaf.get(), fabric::protocol::Lease{});
        return fabric::DaemonMessage::send(deaf.get(), fabric::protocol::Lease{}) ==
               os::Transfer::closed;
    }));
    EXPECT_EQ(member.owner_of(member.lease_block()), member.id());
}

TEST_F(Daemon, AClientOfAnotherVersionIsNamedButMayTakeItDown) {
    const Membership member = join();
    const auto version = fabric::FixedText<24>::of("9.9");
    const os::Descriptor asking = raw_connection();
    send_header(asking, {.kind = fabric::MessageKind::lease, .version = version});
    ASSERT_TRUE(is_answered(asking));
    const auto refusal = answer.as<fabric::protocol::ErrorReply>();
    EXPECT_THAT(std::string(refusal.value_or(fabric::protocol::ErrorReply()).reason.view()),
                HasSubstr("client is of version 9.9"));

    const os::Descriptor stopping = raw_connection();
    send_header(stopping, {.kind = fabric::MessageKind::stop, .version = version});
    EXPECT_TRUE(is_answered(stopping));
    EXPECT_FALSE(fs::exists(fabric.folder()));
}

TEST_F(Daemon, IsGivenTimeToRemoveItsFiles) {
    const fabric::FabricFolder folder(fabric.settings());
    const os::Descriptor listener =
        os::listen_in(folder.state(), fabric::protocol::daemon_socket_name);
    Process client(fabric.command("down"));
    os::Descriptor connection;
    ASSERT_TRUE(eventually([&] { return bool(connection = os::accept_from(listener)); }));
    ASSERT_EQ(unlinkat(folder.state().get(), fabric::protocol::daemon_socket_name, 0), 0);

    EXPECT_EQ(client.wait(fabric::daemon_timeout + std::chrono::seconds(1)), std::nullopt);
    fabric::DaemonMessage::send(connection.get(), fabric::protocol::Stopped{});
    EXPECT_EQ(client.wait(), 0) << client.output();
}

TEST_F(Daemon, OfAnotherVersionIsNamedAsSuch) {
    const os::Descriptor listener = os::listen_in(fabric::FabricFolder(fabric.settings()).state(),
                                                  fabric::protocol::daemon_socket_name);
    Process client(fabric.command("up"));
    os::Descriptor connection;
    ASSERT_TRUE(eventually([&] { return bool(connection = os::accept_from(listener)); }));
    send_header(connection, {.version = fabric::FixedText<24>::of("9.9")});
    EXPECT_EQ(client.wait(), 2);
    EXPECT_THAT(client.output(), AllOf(HasSubstr("is of version 9.9"), HasSubstr("softhca down")));
}

}  // namespace
}  // namespace softhca::tests
