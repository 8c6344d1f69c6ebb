// softhca explore

#include <csignal>
#include <fstream>
#include <regex>

#include "tests/support/fabric_fixture.hpp"

namespace softhca::tests {
namespace {

using testing::ContainsRegex;

class Explore : public FabricTest {
protected:
    static Command command(Command options, const Command& program) {
        options.insert(options.begin(), {SOFTHCA_COMMAND, "explore"});
        options.emplace_back("--");
        options.insert(options.end(), program.begin(), program.end());
        return options;
    }
    static Outcome explore(Command options, const Command& program) {
        return run(command(std::move(options), program), {}, std::chrono::minutes(2));
    }

    /// In the script, $0 is programs/careless.cpp, and $1 a folder for its files.
    Command script(const std::string& text) const {
        return {"sh", "-c", text, CARELESS_PROGRAM, fabric.scratch()};
    }

    /// Runs the command of the first finding in a shell.
    static Outcome reproduce(const Outcome& exploration) {
        std::smatch line;
        EXPECT_TRUE(std::regex_search(exploration.output, line, std::regex("\nreproduce: (.*)\n")));
        return run({"bash", "-c", line[1]});
    }
};

TEST_F(Explore, FindsThatTheExampleDoesNotRecoverOnlyIfThatIsExpected) {
    const Command only{"--only", "qp-error,qp-index=2,nth="};
    const Outcome lenient = explore(only, {RECONNECT_EXAMPLE});
    EXPECT_EQ(lenient.status, 0);
    EXPECT_THAT(lenient.output, HasSubstr("3 of 3 points covered, 0 findings"));

    const Outcome outcome = explore({"--expect-success", only[0], only[1]}, {RECONNECT_EXAMPLE});
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.output, AllOf(HasSubstr("finding 1: the test exits with 1 instead of"),
                                      HasSubstr("the peer has no receive posted"),
                                      HasSubstr("3 of 3 points covered, 1 finding,")));
    EXPECT_THAT(reproduce(outcome).output, HasSubstr("cannot deliver message"));
}

TEST_F(Explore, TheMendedExampleRecoversFromWhatItCanAndFailsInOrderOtherwise) {
    const Outcome outcome = explore({"--expect-success", "--only", "qp-index=1,nth=50", "--only",
                                     "dir=out,nth=50", "--only", "ibv_alloc_pd"},
                                    {RECONNECT_EXAMPLE, "--fixed"});
    EXPECT_EQ(outcome.status, 0);
    EXPECT_THAT(outcome.output,
                AllOf(HasSubstr("8 of 8 points covered, 0 findings"),
                      HasSubstr("4  the test passed"), HasSubstr("4  it failed in order")));
}

TEST_F(Explore, ACrashInTheBackgroundIsOneFindingForAllTheCallsThatLeadToIt) {
    const Outcome outcome =
        explore({"--only", "ibv_query_device", "--seed", "7", "--mtu", "4096"},
                script("$0 && { $0 crash & wait; } # it's\n# on \"two\" lines \xff\n"));
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.output,
                AllOf(HasSubstr("finding 1: crash of careless: SIGABRT"),
                      HasSubstr("ibv_query_device fails in careless:2"),
                      HasSubstr("also under 1 other fault"), HasSubstr(" --seed 7 "),
                      HasSubstr(" --mtu 4096 "), HasSubstr("2 of 2 points covered, 1 finding,")));
    EXPECT_EQ(reproduce(outcome).status, 89);
}

TEST_F(Explore, StrictModeIsOnUnlessItIsSwitchedOff) {
    const Command program{CARELESS_PROGRAM, "misuse"};
    const Outcome outcome = explore({"--only", "ibv_query_port"}, program);
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.output, HasSubstr("finding 1: strict finding in careless"));
    EXPECT_EQ(explore({"--only", "ibv_query_port", "--strict=no"}, program).status, 0);
}

TEST_F(Explore, AHangIsAFindingButAScriptThatWaitsAfterAnOrderlyFailureIsNot) {
    const Outcome outcome =
        explore({"--only", "ibv_post_", "--timeout", "3s"}, script("$0 hang || sleep 100"));
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.output,
                AllOf(ContainsRegex("finding 1: hang of careless: [^\n]*no receive posted"),
                      HasSubstr("2 of 2 points covered, 1 finding,"),
                      HasSubstr("1  a process failed in order, and the test went on waiting")));
}

TEST_F(Explore, ADeadlockIsAFindingEvenIfAnotherProcessHasEnded) {
    const Outcome outcome =
        explore({"--only", "ibv_query_port", "--timeout", "3s"}, script("$0 && $0 deadlock"));
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.output, ContainsRegex("hang of careless: thread [0-9]+ waits for a mutex"));
}

TEST_F(Explore, AForkedChildIsToldFromItsParentWhicheverComesFirst) {
    const Outcome outcome = explore({"--only", "ibv_query_port"}, {CARELESS_PROGRAM, "fork"});
    EXPECT_THAT(outcome.output, AllOf(HasSubstr("ibv_query_port fails in careless/1"),
                                      HasSubstr("2 of 2 points covered, 1 finding,")));
    for (int run = 0; run < 4; ++run) EXPECT_EQ(reproduce(outcome).status, 89);
}

TEST_F(Explore, TheProgramsOwnStatusIsNotTakenForSofthcasVerdict) {
    const fs::path report = fabric.scratch() / "report.json";
    std::ofstream(report) << "{}";
    for (const std::string status : {"86", "87", "89", "124"}) {
        const Outcome outcome =
            explore({"--budget", "10h", "--json", report}, script("exit " + status));
        EXPECT_THAT(outcome.output, HasSubstr("fails with no fault: it exits with " + status));
    }
    EXPECT_EQ(fs::file_size(report), 2);
}

TEST_F(Explore, ACrashThatDoesNotComeAgainIsNoFinding) {
    const Outcome outcome = explore({"--only", "ibv_post_send"},
                                    script("$0 || { mkdir $1/crashed && kill -SEGV $$; }"));
    EXPECT_EQ(outcome.status, 0);
    EXPECT_THAT(outcome.output, AllOf(HasSubstr("not confirmed: crash of sh: SIGSEGV"),
                                      HasSubstr("1  a finding that no second run has confirmed")));
}

TEST_F(Explore, ARareCrashIsNotHiddenByTheOneThatComesInstead) {
    const Outcome outcome =
        explore({"--only", "ibv_post_send"},
                script("$0 || { mkdir $1/rare && kill -BUS $$; kill -ILL $$; }"));
    EXPECT_THAT(outcome.output, HasSubstr("finding 1: crash of sh: SIGBUS"));
}

TEST_F(Explore, ATestThatFailsBesideItselfRunsOneAtATime) {
    // The second and third runs are the ones that go side by side.
    const Outcome outcome =
        explore({"--only", "ibv_post_"},
                script("mkdir $1/1 || mkdir $1/2 || { mkdir $1/3 && exit 1; }; $0"));
    EXPECT_EQ(outcome.status, 0);
    EXPECT_THAT(outcome.output,
                AllOf(HasSubstr("fails beside copies of itself"), HasSubstr("trying 1 at a time"),
                      HasSubstr("2 of 2 points covered")));
}

TEST_F(Explore, ListsEachCallSiteBeforeItRepeatsOneAndEachKindOfFault) {
    const Outcome outcome = explore({"--list"}, {RECONNECT_EXAMPLE});
    EXPECT_EQ(outcome.status, 0);
    EXPECT_THAT(outcome.output,
                AllOf(StartsWith("fail=ibv_open_device,site="),
                      ContainsRegex("\nfail=ibv_post_send,site=[0-9a-f]*,nth=100,count=1\n"),
                      HasSubstr("\nrequest-timeout,qp-index=1,opcode=send,dir=out,nth=50\n"),
                      HasSubstr("\nqp-error,qp-index=2,opcode=send,dir=in,nth=100\n"),
                      HasSubstr("\ncq-overrun,qp-index=2,nth=1\n"),
                      HasSubstr("\nport-down,qp-index=1,nth=100,for=100ms\n"),
                      HasSubstr("\nremove,call=ibv_create_qp,nth=1\n")));
    EXPECT_LT(outcome.output.find("fail=ibv_dealloc_pd"), outcome.output.find("nth=100"));
}

TEST_F(Explore, ReportsKeepTheProgramsTextAsText) {
    const fs::path json = fabric.scratch() / "results.json";
    const fs::path junit = fabric.scratch() / "results.xml";
    const Outcome outcome =
        explore({"--only", "ibv_query_device", "--json", json, "--junit", junit},
                script(R"(printf '</a>&"\033[2J\377]]>\n'; $0 crash)"));
    EXPECT_THAT(outcome.output, HasSubstr(R"(</a>&"\x1b[2J\xff]]>)"));
    const Outcome read = run({"python3", "-c", R"(
import json, sys, xml.etree.ElementTree as tree
results = json.load(open(sys.argv[1], encoding='utf-8'))
suite = tree.parse(sys.argv[2]).find('testsuite')
print(results['covered'], [point['finding'] for point in results['points']],
      ascii(results['findings'][0]['output'].split('\n')[0]))
print(suite.get('tests'), suite.get('failures'), suite.get('skipped'),
      suite.find('testcase/failure/../system-out').text.split('\n')[0]))",
                              json, junit});
    EXPECT_EQ(read.output, R"(2 [1, 1] '</a>&"\x1b[2J\ufffd]]>')"
                           "\n"
                           R"(2 1 1 </a>&"\x1b[2J\xff]]>)"
                           "\n");
}

TEST_F(Explore, RefusesWhatItCannotExploreWithTheReason) {
    struct Case {
        Command options;
        Command program;
        const char* reason;
    };
    for (const auto& [options, program, reason] : {
             Case{{},
                  script("$0; echo broken; exit 3"),
                  "it exits with 3. Its output ends:\n    broken"},
             Case{{}, {"true"}, "moves no RDMA traffic"},
             Case{{}, {SENDER_PROGRAM, "early"}, "it has a strict finding"},
             Case{{"--only", "nothing"}, {SENDER_PROGRAM}, "no fault contains"},
             Case{{"--jobs", "0"}, {"true"}, "--jobs cannot be '0'"},
             Case{{"--budget", "5"}, {"true"}, "--budget cannot be '5'"},
             Case{{"--json", fabric.scratch()}, {"true"}, "cannot write"},
         }) {
        const Outcome outcome = explore(options, program);
        EXPECT_EQ(outcome.status, 2) << reason;
        EXPECT_THAT(outcome.output, HasSubstr(reason));
    }
}

TEST_F(Explore, AnInterruptEndsAllRunsAndPrintsWhatWasFound) {
    // The run whose send fails stays, after the runs that crash.
    Process explorer(command({"--only", "ibv_query_device", "--only", "ibv_post_send", "--jobs",
                              "1", "--timeout", "1min"},
                             script(R"($0 crash && exit; [ $? = 1 ] || exit 1
                                       echo $$ $SOFTHCA_FABRIC > $1/draft; mv $1/draft $1/left
                                       exec sleep 100)")));
    ASSERT_TRUE(eventually([&] { return fs::exists(fabric.scratch() / "left"); }));
    pid_t sleeper = 0;
    std::string folder;
    std::ifstream(fabric.scratch() / "left") >> sleeper >> folder;
    explorer.signal(SIGINT);

    EXPECT_EQ(explorer.wait(), 128 + SIGINT);
    EXPECT_THAT(explorer.output(), AllOf(HasSubstr("not confirmed: crash of careless"),
                                         HasSubstr("a signal ended the exploration")));
    EXPECT_NE(kill(sleeper, 0), 0);
    EXPECT_FALSE(fs::exists(folder)) << folder;
}

TEST_F(Explore, StopsAtTheEndOfItsBudget) {
    const Outcome outcome =
        explore({"--only", "ibv_post_send", "--budget", "6s", "--timeout", "1min"},
                script("$0 || sleep 100"));
    EXPECT_EQ(outcome.status, 0);
    EXPECT_THAT(outcome.output, HasSubstr("1  not covered, as the --budget was used up"));
}

}  // namespace
}  // namespace softhca::tests
