// The command's part in testing a program: --fault, --capture, `fault`, `doctor` and the example.

#include "tests/support/fabric_fixture.hpp"
#include "tests/tools/cli/fake_process.hpp"

namespace softhca::tests {
namespace {

class Faults : public FabricTest {
protected:
    std::string fault(const Command& words) const { return softhca("fault", words).output; }
};

TEST_F(Faults, AnUnseededRunPrintsTheSeedThatItsProgramGets) {
    const std::string output =
        softhca("run", {"--fault", "drop=1%", "printenv", "SOFTHCA_SEED"}).output;
    const std::string seed = output.substr(output.rfind('\n', output.size() - 2) + 1);
    EXPECT_THAT(output, AllOf(HasSubstr("--seed " + seed.substr(0, seed.size() - 1) + " repeats"),
                              HasSubstr("not the run's timing")));
    EXPECT_EQ(softhca("run", {"--fault", "drop=1%", "--quiet", "true"}).output, "");
    EXPECT_EQ(softhca("run", {"--fault", "drop,nth=2", "--fault", "rnr", "--seed", "7", "printenv",
                              "SOFTHCA_FAULT", "SOFTHCA_SEED"})
                  .output,
              "drop,nth=2;rnr\n7\n");
}

TEST_F(Faults, NoSeedIsPromisedWhereItWouldDecideNothing) {
    const auto output = [&](const char* spec) {
        return softhca("run", {"--fault", spec, SENDER_PROGRAM}).output;
    };
    EXPECT_EQ(output("port-down,after=1min;duplicate,nth=2;delay=1ms"), "");
    EXPECT_THAT(output("delay=1ms,jitter=1ms"), HasSubstr("--seed"));
    EXPECT_THAT(output("rate=1Gb/s,ecn=1k..2k@1%"), HasSubstr("--seed"));
}

TEST_F(Faults, AProgramIsToldOfThoseOfItsFabricInOneLine) {
    fault({"add", "delay=1ms", "drop,for=1ns", "port-down,after=1min"});
    EXPECT_EQ(softhca("run", {SENDER_PROGRAM}).output,
              os::text("softhca: the fabric ", fabric.folder().native(), " has faults, which ",
                       "'softhca fault clear' removes: delay=1ms; port-down,after=1min\n"));
    EXPECT_EQ(softhca("run", {"--quiet", SENDER_PROGRAM}).output, "");
    fault({"add", "remove"});
    EXPECT_THAT(softhca("run", {SENDER_PROGRAM}).output, HasSubstr("; remove\n"));
    fault({"clear"});
    EXPECT_EQ(softhca("run", {SENDER_PROGRAM}).output, "");
}

TEST_F(Faults, WhatCannotWorkIsRefusedBeforeTheProgramRuns) {
    const fs::path trace = fabric.scratch() / "ran";
    const fs::path notes = fabric.scratch() / "notes";
    std::ofstream(notes) << "precious";
    EXPECT_EQ(softhca("run", {"--fault", "drop=5", "touch", trace}).status, 2);
    EXPECT_THAT(softhca("run", {"--fault", "fatal", "touch", trace}).output, HasSubstr("after="));
    EXPECT_EQ(softhca("run", {"--seed", "x", "touch", trace}).status, 2);
    EXPECT_EQ(softhca("run", {"--capture", notes, "touch", trace}).status, 2);
    EXPECT_EQ(softhca("up", {"--fault", "drop"}).status, 2);
    EXPECT_FALSE(fs::exists(trace));
    EXPECT_EQ(contents_of(notes), "precious");
}

TEST_F(Faults, ACaptureKeepsItsPlaceWhenTheProgramChangesFolder) {
    fs::current_path(fabric.scratch());
    EXPECT_THAT(softhca("env", {"--capture", "a.pcapng"}).output,
                HasSubstr((fs::current_path() / "a.pcapng").string()));
    fs::current_path("/");
}

TEST_F(Faults, TheyAreAddedListedAndCleared) {
    const std::string first = "fault 1: delay=2ms,nth=3 (seed 7)\n";
    const std::string second = "fault 2: drop=1% (seed 7)\n";
    const std::string note =
        "softhca: no program is on the fabric " + fabric.folder().native() + " yet\n";
    EXPECT_EQ(fault({"add", "delay=2", "ms,", "nth=3", "drop=1", "%", "--seed", "7"}),
              note + first + second);
    fabric.kill_daemon();
    EXPECT_EQ(fault({"list"}), first + second);
    EXPECT_THAT(fault({"add", "port-down,after=1min"}), testing::StartsWith("fault 3: "));
    EXPECT_THAT(fault({"list"}), HasSubstr("begins in "));

    EXPECT_THAT(fault({"clear", "2", "9"}), HasSubstr("there is no fault 9"));
    EXPECT_EQ(fault({"clear", "1", "3"}), "");
    EXPECT_EQ(fault({"list"}), second);
    EXPECT_EQ(fault({"clear"}), "");
    EXPECT_EQ(fault({"list"}), "");
}

TEST_F(Faults, OneThatHappensAtOnceSaysIfNoProgramIsThereToHit) {
    ASSERT_EQ(softhca("run", {RECONNECT_EXAMPLE}).status, 0);
    for (const std::string kind : {"qp-error", "cq-overrun", "fatal"}) {
        EXPECT_THAT(fault({"add", "drop", kind}),
                    HasSubstr("no program has a device open, so " + kind + " hits nothing"));
    }
    EXPECT_THAT(fault({"add", "drop", "qp-error,after=1min", "fatal,nth=3"}),
                Not(HasSubstr("hits nothing")));

    const FakeProcess program(fabric, "127.0.0.2", "program");
    EXPECT_THAT(fault({"add", "qp-error"}), Not(HasSubstr("hits nothing")));
}

TEST_F(Faults, SpentOnesMakeRoomAndOthersDoNot) {
    Command spent(64, "qp-error");
    spent[0] = "add";
    spent[1] = "drop,for=1ns";
    Command lasting(65, "drop");
    lasting[0] = "add";
    EXPECT_EQ(softhca("fault", spent).status, 0);
    EXPECT_EQ(fault({"list"}), "");
    EXPECT_EQ(softhca("fault", lasting).status, 0);
    EXPECT_THAT(fault({"add", "drop"}), HasSubstr("at most 64 faults"));
}

TEST_F(Faults, NeitherLookingNorAMistakeMakesAFabric) {
    EXPECT_EQ(softhca("fault", {"list"}).status, 0);
    EXPECT_EQ(softhca("fault", {"clear"}).status, 0);
    for (const Command& words : std::vector<Command>{{},
                                                     {"show"},
                                                     {"add"},
                                                     {"add", "dorp"},
                                                     {"list", "1"},
                                                     {"clear", "x"},
                                                     {"clear", "1"}}) {
        EXPECT_EQ(softhca("fault", words).status, 2) << ::testing::PrintToString(words);
    }
    EXPECT_FALSE(fs::exists(fabric.folder()));
}

TEST_F(Faults, TheExamplesBugShowsOnlyUnderAFault) {
    const std::string spec = "qp-error,qp-index=2,nth=40,count=1";
    const Outcome healthy = softhca("run", {"--strict", RECONNECT_EXAMPLE});
    EXPECT_EQ(healthy.status, 0) << healthy.output;

    const Outcome broken = softhca("run", {"--fault", spec, RECONNECT_EXAMPLE});
    EXPECT_EQ(broken.status, 1);
    EXPECT_THAT(broken.output, HasSubstr("RNR retry counter exceeded"));

    const Outcome fixed =
        softhca("run", {"--strict", "--fault", spec, RECONNECT_EXAMPLE, "--fixed"});
    EXPECT_EQ(fixed.status, 0);
    EXPECT_THAT(fixed.output, HasSubstr("100 messages delivered; reconnections: 1"));
}

TEST_F(Faults, CannotBeAddedToANewFabric) {
    for (const Outcome& outcome :
         {run({SOFTHCA_COMMAND, "fault", "--fabric", "new", "add", "drop"}),
          run({SOFTHCA_COMMAND, "fault", "--fabric", " NEW", "add", "drop"}),
          run({SOFTHCA_COMMAND, "fault", "add", "drop"}, {{"SOFTHCA_FABRIC", "new"}})}) {
        EXPECT_NE(outcome.status, 0);
        EXPECT_THAT(outcome.output, HasSubstr("use 'softhca test --fault SPEC'"));
    }
}

TEST_F(Faults, OfANewFabricCanBeListedAndCleared) {
    for (const char* action : {"list", "clear"}) {
        const Outcome outcome = run({SOFTHCA_COMMAND, "fault", "--fabric", "new", action});
        EXPECT_EQ(outcome.status, 0);
        EXPECT_EQ(outcome.output, "");
    }
}

TEST_F(Faults, OneAddedToAFabricMeetsTheProgramsThatJoinIt) {
    fault({"add", "rnr"});
    EXPECT_THAT(softhca("run", {RECONNECT_EXAMPLE}).output,
                AllOf(HasSubstr("RNR retry counter exceeded"),
                      HasSubstr("but an rnr fault has hidden its receives from 4 frames")));
    fault({"clear"});
    EXPECT_EQ(softhca("run", {RECONNECT_EXAMPLE}).status, 0);
}

TEST_F(Faults, OfAnotherKindAreNotBlamedForAMissingReceive) {
    const Outcome outcome = softhca(
        "run",
        {"--fault", "qp-error,qp-index=2,nth=40,count=1; delay=10us,dir=both", RECONNECT_EXAMPLE});
    EXPECT_THAT(outcome.output,
                AllOf(HasSubstr("the peer has no receive posted"), Not(HasSubstr("rnr fault"))));
}

TEST_F(Faults, OneAddedWhileAProgramRunsHitsIt) {
    const fs::path capture = fabric.scratch() / "frames.pcapng";
    Process slowed(fabric.command(
        "run", {"--fault", "delay=50ms", "--capture", capture, RECONNECT_EXAMPLE, "--fixed"}));
    ASSERT_TRUE(
        eventually([&] { return contents_of(capture).find("delay=") != std::string::npos; }));
    EXPECT_EQ(fault({"add", "qp-error", "--seed", "1"}), "fault 1: qp-error (seed 1)\n");
    EXPECT_TRUE(slowed.wait_for_output("Flushed Error")) << slowed.output();
}

using Doctor = FabricTest;

TEST_F(Doctor, PassesItsSelfTestWhateverFaultsItInherits) {
    const Outcome outcome =
        softhca("doctor", {"--address", "127.0.7.1"}, {{"SOFTHCA_FAULT", "drop"}});
    EXPECT_EQ(outcome.status, 0) << outcome.output;
    EXPECT_THAT(outcome.output, HasSubstr("atomic gave the right data"));
    EXPECT_FALSE(fs::exists(fabric.folder()));
}

TEST_F(Doctor, WhatALinkLacksIsAFailureOnlyIfThatLinkIsAskedFor) {
    const Outcome unasked = softhca("doctor", {"--address", "198.51.100.77"});
    EXPECT_EQ(unasked.status, 0);
    EXPECT_THAT(unasked.output, HasSubstr("note  port 4791"));
    const Outcome asked = softhca("doctor", {"--address", "198.51.100.77", "--link", "udp"});
    EXPECT_EQ(asked.status, 1);
    EXPECT_THAT(asked.output, HasSubstr("FAIL  port 4791"));
}

TEST_F(Doctor, PortThatIsInUseIsAFailureOnlyForAnotherFabric) {
    const Command udp{"--link", "udp", "--address", "127.0.7.3"};
    ASSERT_EQ(softhca("up", udp).status, 0);
    const ScratchFabric other_fabric;
    Process other(other_fabric.command("doctor", udp));
    const Outcome own = softhca("doctor", udp);
    EXPECT_EQ(own.status, 0) << own.output;
    EXPECT_THAT(own.output, HasSubstr("ok    port 4791      held by this fabric"));
    EXPECT_EQ(other.wait(), 1);
    EXPECT_THAT(other.output(), HasSubstr("FAIL  port 4791"));
}

TEST_F(Doctor, FindsABrokenLibraryAndAMissingFolder) {
    std::ofstream(fabric.scratch() / "libibverbs.so.1") << "not a library";
    const Outcome outcome = softhca(
        "doctor", {"--address", "127.0.7.2", "--fabric", fabric.scratch() / "missing/fabric"},
        {{"LD_LIBRARY_PATH", fabric.scratch()}});
    EXPECT_EQ(outcome.status, 1);
    for (const char* line : {"FAIL  fabric", "FAIL  libibverbs", "FAIL  self-test"}) {
        EXPECT_THAT(outcome.output, HasSubstr(line));
    }
}

}  // namespace
}  // namespace softhca::tests
