// Programs that change their user, close their descriptors, or look for their address.

#include "tests/verbs-provider/servers/fixture.hpp"

namespace softhca::tests {
namespace {

using Users = RootTest;
using Descriptors = HostTest;
using InterfaceList = HostTest;

TEST_F(Users, AServerDropsRootBeforeOrAfterOpeningTheDevice) {
    for (const std::string call : {"setuid=", "seteuid=", "setreuid=", "setresuid="}) {
        const std::string drop = call + alice;
        for (const Command& steps : {Command{drop, "open", "channel", "qp", "echo"},
                                     Command{"open", "channel", drop, "qp", "echo"},
                                     Command{"open", "channel", "qp", drop, "echo"}}) {
            start_afresh();
            expect_echo(steps);
        }
    }
}

TEST_F(Users, AServerIsStartedThroughAToolThatDropsRoot) {
    const Command server = reporting_host() + Command{"open", "qp", "echo"};
    std::string line;
    for (const std::string& word : server) line += word + ' ';
    for (const Command& tool : {as(alice) + server, Command{"runuser", "-u", "nobody"} + server,
                                Command{"su", "-s", "/bin/sh", "-c", line, "nobody"}}) {
        SCOPED_TRACE(tool[0]);
        start_afresh();
        expect_echo(launch() + tool, launch());
    }
}

TEST_F(Users, AServerThatHasDroppedRootRestartsTheDaemon) {
    const Process server(launch() + reporting_host() +
                         Command{"open", "qp", "setuid=" + alice, "echo"});
    ASSERT_TRUE(reports("ready ")) << report();
    fabric.kill_daemon();
    ASSERT_TRUE(eventually([&] { return fabric.daemon_pid() != 0; })) << server.output();
    EXPECT_EQ(run(script({"open", "qp", "ping=" + report().substr(6)})).output, "done\n");
}

TEST_F(Users, RootAdmitsOnlyThoseThatItHasBecome) {
    const auto joins = [&](const std::string& user) {
        return run(as(user) + script({"open", "qp"})).status == 0;
    };
    // The second folder is one that the user brought, and lets everybody in.
    for (const bool is_brought : {false, true}) {
        start_afresh();
        if (is_brought) {
            fs::create_directory(fabric.folder());
            fs::permissions(fabric.folder(), fs::perms{0755});
        }
        ASSERT_EQ(run(script({"setuid=" + alice})).status, 0);
        EXPECT_TRUE(joins(alice));
        EXPECT_FALSE(joins(bob));
        ASSERT_EQ(run(script({"setuid=" + bob})).status, 0);
        EXPECT_TRUE(joins(alice));
        EXPECT_TRUE(joins(bob));
        EXPECT_FALSE(joins("65532"));
    }
}

TEST_F(Users, AnotherUserCannotJoin) {
    const Process owner(as(alice) + launch() + reporting_host() + Command{"open", "pause"});
    ASSERT_TRUE(reports("paused"));
    for (const Command& options : {Command{}, Command{"--shared"}}) {
        const Outcome stranger = run(as(bob) + launch(options) + Command{"true"});
        EXPECT_EQ(stranger.status, 2);
        EXPECT_THAT(stranger.output, HasSubstr("belongs to another user"));
    }
}

TEST_F(Users, AFolderThatAnotherUserHasPlantedIsRefused) {
    ASSERT_EQ(run(as(bob) + Command{"mkdir", "-m", "777", fabric.folder()}).status, 0);
    const Outcome victim = run(as(alice) + launch() + Command{"true"});
    EXPECT_EQ(victim.status, 2);
    EXPECT_THAT(victim.output, HasSubstr("belongs to another user"));
    EXPECT_TRUE(fs::is_empty(fabric.folder()));
}

TEST_F(Users, TwoTalkOnASharedFabric) {
    const Command shared = launch({"--shared"});
    expect_echo(as(alice) + shared + reporting_host() + Command{"open", "qp", "echo"},
                as(bob) + shared);
}

TEST_F(Descriptors, AServerClosesOrRedirectsThemAtAnyTime) {
    for (const char* tidy : {"close", "close_range", "closefrom", "redirect"}) {
        expect_echo({tidy, "open", "qp", "echo"});
        expect_echo({"open", tidy, "channel", "qp", "echo"});
        expect_echo({"open", "qp", tidy, "echo"});
    }
}

TEST_F(Descriptors, StandardStreamsThatWereClosedCanBeReopened) {
    expect_echo({"closefrom", "open", "qp", "redirect", "echo"});
}

TEST_F(Descriptors, TheProgramsOwnAreNeverWrittenToOrClosed) {
    const std::string take = "take_numbers=" + (fabric.scratch() / "file").string();
    expect_echo({"open", "qp", "closefrom", take, "echo", "close_device", "check_numbers"});
}

TEST_F(Descriptors, AChannelThatTheProgramClosedIsRefused) {
    const std::string take = "take_numbers=" + (fabric.scratch() / "file").string();
    run(launch() + reporting_host() + Command{"open", "channel", "closefrom", take, "qp"});
    EXPECT_EQ(report(), "failed: ibv_create_cq: Bad file descriptor\n");
}

TEST_F(InterfaceList, ItAgreesWithTheDevices) {
    const Outcome outcome =
        run(launch({"--address", "198.51.100.7/24", "--address", "2001:db8::7"}) +
            Command{host, "interfaces"});
    EXPECT_THAT(outcome.output, HasSubstr("lo 127.0.0.1/255.0.0.0\n"));
    EXPECT_THAT(outcome.output,
                EndsWith("lo 198.51.100.7/255.255.255.0\n"
                         "lo 2001:db8::7/ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff\ndone\n"));
}

TEST_F(InterfaceList, AnAddressThatAnInterfaceHasIsListedOnce) {
    const std::string list = run(script({"interfaces"})).output;
    ASSERT_THAT(list, HasSubstr("lo 127.0.0.1/"));
    EXPECT_EQ(list.find("127.0.0.1/"), list.rfind("127.0.0.1/"));
}

TEST_F(InterfaceList, ProgramsWithoutLibibverbsSeeTheMachineAsItIs) {
    const Command list_flags{"python3", "-c", R"(
import ctypes as c
class Entry(c.Structure): pass
Entry._fields_ = [("next", c.POINTER(Entry)), ("name", c.c_char_p), ("flags", c.c_uint)]
entry = c.POINTER(Entry)()
c.CDLL(None).getifaddrs(c.byref(entry))
while entry:
    print(entry[0].name, entry[0].flags)
    entry = entry[0].next
)"};
    const Outcome machine = run(list_flags);
    ASSERT_THAT(machine.output, HasSubstr("'lo'"));
    EXPECT_EQ(run(launch({"--address", "198.51.100.7"}) + list_flags).output, machine.output);
}

TEST_F(Dapl, EachDeviceHasAnEntryUnlessTheUserBringsAFile) {
    const Command show{"sh", "-c", "echo $DAT_OVERRIDE"};
    EXPECT_EQ(run(launch() + show, {{"DAT_OVERRIDE", "mine.conf"}}).output, "mine.conf\n");
    if (is_sanitized) GTEST_SKIP() << "grep cannot load a sanitized provider";
    const Command inner =
        launch({"--name", "mlx5_0", "--address", "127.0.0.2", "--address", "127.0.0.3"});
    EXPECT_EQ(run(launch() + inner + Command{"sh", "-c", "grep -v '#' $DAT_OVERRIDE"}).output,
              "mlx5_0 u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 \"127.0.0.2 0\" \"\"\n"
              "mlx5_1 u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 \"127.0.0.3 0\" \"\"\n");
}

}  // namespace
}  // namespace softhca::tests
