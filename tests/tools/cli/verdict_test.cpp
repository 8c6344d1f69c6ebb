// When `softhca test` fails a program that has succeeded.

#include "tests/tools/cli/test_subcommand.hpp"

namespace softhca::tests {
namespace {

class Verdict : public TestSubcommand {
protected:
    static constexpr auto finding = "a send is posted in the state RESET";

    static std::size_t findings_in(const std::string& output) {
        std::size_t count = 0;
        for (auto at = output.find(finding); at != std::string::npos;
             at = output.find(finding, at + 1))
            ++count;
        return count;
    }

    static Outcome under_fault(const std::string& spec, const std::string& text = "$2") {
        return run(script(text, {"--fault", spec}));
    }
};

TEST_F(Verdict, AFindingAnywhereFailsTheTestAndIsPrintedOnce) {
    for (const char* text : {
             "$2 early",
             "$2 early & wait",
             "$2 early >/dev/null 2>&1 & wait",
             "$2 early 2>&1 | grep -c nothing; true",
             "$2 early 2>&-; exit 77",
             "$2 early 2>/dev/full; true",
             "$2 early 2>/dev/null; kill -ABRT $$",
             "$2 early 2>/dev/null; $0 down",
             "$0 down; $2 early 2>/dev/null; true",
             "$0 run --fabric new $2 early 2>/dev/null; true",
             "env -u SOFTHCA_TEST_LOG $2 early 2>/dev/null; true",
         }) {
        const Outcome outcome = run(script(os::text("ulimit -c 0; printenv SOFTHCA_FABRIC; ", text),
                                           {"--strict", "--quiet"}));
        EXPECT_EQ(outcome.status, 86) << text;
        EXPECT_EQ(findings_in(outcome.output), 1) << text << '\n' << outcome.output;
        EXPECT_THAT(outcome.output, HasSubstr("the test fails: sender (process ")) << text;
        EXPECT_FALSE(fs::exists(first_line(outcome.output))) << text;
    }
    EXPECT_EQ(run(script("$2 & $2 | cat; wait", {"--strict"})).status, 0);
}

TEST_F(Verdict, FindingsOfProcessesWithTheSameNameAndNumberAreEachPrinted) {
    if (run({"unshare", "-pf", "true"}).status != 0) GTEST_SKIP() << "needs a PID namespace";
    const Outcome outcome =
        run(script("for i in 1 2; do unshare -pf $2 early 2>/dev/null; done; true", {"--strict"}));
    EXPECT_EQ(findings_in(outcome.output), 2) << outcome.output;
}

TEST_F(Verdict, AFindingCountsAlsoWhileALeftoverCleansUp) {
    const Outcome outcome = run(script(
        R"({ (trap '$2 early; exit' TERM; echo ready; while :; do sleep 0.01; done) & } | head -1)",
        {"--strict"}));
    EXPECT_EQ(outcome.status, 86) << outcome.output;
}

TEST_F(Verdict, AFindingEndsATestThatWaitsForItsProcess) {
    const Outcome outcome = run(script("$2 early 2>/dev/null; exec sleep 100", {"--strict"}));
    EXPECT_EQ(outcome.status, 86);
    EXPECT_THAT(outcome.output, AllOf(HasSubstr(finding), HasSubstr("ending the test")));
}

TEST_F(Verdict, ATestWithinATestReportsItsOwnFindings) {
    EXPECT_EQ(run(script("$0 test $2 early; [ $? = 86 ]", {"--strict"})).status, 0);
}

TEST_F(Verdict, ASizeDemandsThatMuchPayload) {
    EXPECT_EQ(run(script("$2", {"--require-traffic=10kB"})).status, 0);
    EXPECT_EQ(run(script("$2; $2", {"--require-traffic", "20 kB"})).status, 0);
    const Outcome little = run(script("$2", {"--require-traffic=10001", "--quiet"}));
    EXPECT_EQ(little.status, 87);
    EXPECT_THAT(little.output, AllOf(HasSubstr("10000 bytes"), HasSubstr("demands 10001")));
    EXPECT_EQ(run(script("$2", {"--require-traffic=10001", "--fault", "duplicate"})).status, 87);
    EXPECT_THAT(run(script("true", {"--require-traffic=lots"})).output, HasSubstr("give a size"));
}

TEST_F(Verdict, TheDemandForTrafficHasAVariable) {
    const auto status = [](const char* value, const char* text, const Command& options = {}) {
        return run(script(text, options), {{"SOFTHCA_REQUIRE_TRAFFIC", value}}).status;
    };
    EXPECT_EQ(status("1", "true"), 87);
    EXPECT_EQ(status("yes", "true"), 87);
    EXPECT_EQ(status("0", "true"), 0);
    EXPECT_EQ(status("1M", "$2"), 87);
    EXPECT_EQ(status("1M", "$2", {"--require-traffic"}), 0);
    EXPECT_EQ(status("1M", "$2", {"--require-traffic", "yes"}), 0);
    EXPECT_EQ(status("1", "true", {"--require-traffic", "no"}), 0);
    EXPECT_EQ(status("0", "true", {"--require-traffic", ""}), 87);
    EXPECT_EQ(status("1", "$2 && $0 test true"), 0);
}

TEST_F(Verdict, EachKindOfFaultIsNamedOnlyIfItNeverHit) {
    for (const auto& [striking, missing] : std::map<std::string, std::string>{
             {"duplicate,nth=2", "duplicate,nth=999"},
             {"rate=1Gb/s", "rate=1Gb/s,type=ud"},
             {"delay=1ms,peer=127.0.0.1", "delay=1ms,peer=127.0.0.1,opcode=read"},
             {"fail=ibv_reg_mr,nth=2", "fail=ibv_reg_mr,nth=3"},
             {"qp-error,nth=1", "qp-error,after=1min"},
             {"fatal,nth=1", "fatal,after=1min"},
             {"remove", "remove,after=1min"},
             {"max_qp=9,adapter=SoftHCA0", "max_qp=9,after=1min"}}) {
        const Outcome outcome = under_fault(os::text(striking, ';', missing), "$2; true");
        EXPECT_EQ(outcome.status, 0) << outcome.output;
        EXPECT_THAT(outcome.output,
                    ::testing::MatchesRegex(
                        ".*the fault [^ ]*(999|ud|read[^ ]*|=3|1min|60s)[^ ]* never hit\n"));
        EXPECT_EQ(outcome.output.find("never hit"), outcome.output.rfind("never hit"))
            << outcome.output;
    }
}

TEST_F(Verdict, AFaultHitsOnlyTheProcessThatItNames) {
    const Outcome outcome =
        under_fault("fail=ibv_alloc_pd,process=sender:2",
                    "for run in $1 $2 $2 $2; do $run >/dev/null 2>&1; echo $?; done");
    EXPECT_THAT(outcome.output, HasSubstr("0\n0\n1\n0\n"));
    const Outcome mistyped = under_fault("drop,process=sendr", "$2");
    EXPECT_EQ(mistyped.status, 88);
    EXPECT_THAT(mistyped.output, HasSubstr("named sendr looked for a device; choose from sender"));
}

TEST_F(Verdict, AProcessNumberIsRefusedOutsideATest) {
    const Outcome inside = run(script("$0 run --fault fail=ibv_alloc_pd,process=sender:1 $2"));
    EXPECT_EQ(inside.status, 1) << inside.output;
    for (const char* command : {"run --fault $spec true", "run --fabric new --fault $spec true",
                                "env --fault $spec", "fault add $spec"}) {
        const Outcome outside = run(script(os::text(
            "spec=drop,process=sender:1; SOFTHCA_TEST_LOG=$SOFTHCA_FABRIC/none $0 ", command)));
        EXPECT_NE(outside.status, 0) << command;
        EXPECT_THAT(outside.output, HasSubstr("use 'softhca test', or write process=sender\n"))
            << command;
    }
}

TEST_F(Verdict, FaultsThatTheTestSetsItselfAreCheckedToo) {
    const Outcome outcome = run(script(R"(
        $0 run --fault duplicate,nth=999 $2 && $0 run --fault duplicate,nth=1 $2 &&
        $0 fault add --quiet delay=1ms rnr,nth=2 && $2 && $0 fault clear)"));
    EXPECT_EQ(outcome.status, 0);
    EXPECT_THAT(outcome.output, EndsWith("softhca: the fault duplicate,nth=999 never hit\n"
                                         "softhca: the fault rnr,nth=2 never hit\n"));
}

TEST_F(Verdict, AHitOnConnectionManagementCountsOnAnyFabric) {
    if (is_sanitized) GTEST_SKIP() << "ucmatose cannot load a sanitized provider";
    for (const std::string launcher : {"", "$0 run --fabric new "}) {
        const Outcome outcome =
            under_fault("delay=1ms,type=cm", launcher + "ucmatose -s 127.0.0.1; true");
        EXPECT_THAT(outcome.output, AllOf(HasSubstr("REJECTED"), Not(HasSubstr("never hit"))));
    }
}

TEST_F(Verdict, AFaultWhoseAdapterOrPeerNeverExistedFailsTheTest) {
    for (const auto& [spec, cause] : std::map<std::string, std::string>{
             {"drop,adapter=sofhca0", "no adapter was named sofhca0; choose from softhca0\n"},
             {"port-down,adapter=198.51.100.9", "no adapter had the address 198.51.100.9"},
             {"drop,peer=198.51.100.0/24", "no adapter or peer had such an address"},
             {"partition=2001:db8::9", "no adapter or peer had such an address"}}) {
        const Outcome outcome = run(script("$2", {"--quiet", "--fault", spec}));
        EXPECT_EQ(outcome.status, 88) << spec;
        EXPECT_THAT(outcome.output, HasSubstr(cause));
    }
    EXPECT_EQ(run(script("$0 fault add drop,adapter=sofhca0 && $2")).status, 88);
    EXPECT_EQ(under_fault("drop,adapter=sofhca0", "exit 77").status, 77);
}

TEST_F(Verdict, AnAdapterThatAnyOfItsProcessesHadHasExisted) {
    const std::string specs =
        "drop,adapter=mlx5_0,nth=99;drop,adapter=198.51.100.9,nth=99;"
        "drop,peer=198.51.100.0/24,nth=99";
    for (const std::string subcommand : {"run", "test"}) {
        const Outcome outcome =
            under_fault(specs, "$0 " + subcommand + " --name mlx5_0 --address 198.51.100.9 $2");
        EXPECT_EQ(outcome.status, 0) << outcome.output;
    }
}

}  // namespace
}  // namespace softhca::tests
