// `softhca test`

#include "tests/tools/cli/test_subcommand.hpp"

#include <sys/wait.h>

#include <csignal>

namespace softhca::tests {
namespace {

TEST_F(TestSubcommand, HasAFabricOfItsOwnEvenInsideARunAndRemovesIt) {
    const Outcome outcome = softhca("run", script(R"(ls -d "$SOFTHCA_FABRIC" && "$0" up && "$1")"));
    ASSERT_EQ(outcome.status, 0) << outcome.output;
    ASSERT_THAT(outcome.output, StartsWith("/tmp/softhca-"));
    EXPECT_FALSE(fs::exists(first_line(outcome.output)));
    EXPECT_TRUE(fs::exists(fabric.folder()));
    EXPECT_THAT(softhca("stats").output, Not(HasSubstr("sent_pkts")));
}

TEST_F(TestSubcommand, TakesRunsOptionsExceptTheFabric) {
    EXPECT_EQ(
        run(command({"--mtu", "512", "printenv", "SOFTHCA_MTU"}), {{"SOFTHCA_FABRIC", "?"}}).output,
        "512\n");
    const Outcome refused = softhca("test", {"true"});
    EXPECT_EQ(refused.status, 2);
    EXPECT_THAT(refused.output, HasSubstr("a test has its own"));
    EXPECT_EQ(run(command({"--require-traffic"})).status, 2);
}

TEST_F(TestSubcommand, FaultsAndCountersOutlastTheTestsProcesses) {
    // The pause is longer than the idle time-out of a fabric.
    const Outcome outcome =
        run(script(R"("$1" && "$0" fault add rnr && sleep 1.5 && ! "$1" && "$0" stats)",
                   {"--require-traffic"}));
    EXPECT_EQ(outcome.status, 0) << outcome.output;
    EXPECT_THAT(outcome.output, HasSubstr("injected_faults"));
}

TEST_F(TestSubcommand, OnlyASuccessWithoutTrafficBecomesAFailure) {
    const auto required = [](const char* text) {
        return run(script(text, {"--require-traffic", "--quiet"}));
    };
    EXPECT_EQ(required("$1").status, 0);
    EXPECT_EQ(required("exit 77").status, 77);
    EXPECT_EQ(required("$1; exit 3").status, 3);
    const Outcome silent = required("true");
    EXPECT_EQ(silent.status, 87);
    EXPECT_THAT(silent.output, HasSubstr("no RDMA traffic"));
    EXPECT_THAT(required("$1; $0 down").output, HasSubstr("removes the counters"));
    EXPECT_EQ(run(command({"true"})).status, 0);
    EXPECT_EQ(run(command({"--require-traffic", fabric.scratch() / "missing"})).status, 127);
}

TEST_F(TestSubcommand, ConnectingAloneIsNoTraffic) {
    if (is_sanitized) GTEST_SKIP() << "ucmatose cannot load a sanitized provider";
    const Outcome outcome = run(script(
        "ucmatose -C 0 & until ucmatose -C 0 -s 127.0.0.1; do kill -0 $! || exit; done; wait $!",
        {"--require-traffic"}));
    EXPECT_EQ(outcome.status, 87) << outcome.output;
}

TEST_F(TestSubcommand, ASignalGoesOnToTheProgram) {
    Process test(script("trap 'exit 5' TERM; echo in; while :; do sleep 0.01; done"));
    ASSERT_TRUE(test.wait_for_output("in\n"));
    test.signal(SIGTERM);
    EXPECT_EQ(test.wait(), 5);
}

TEST_F(TestSubcommand, DiesOfTheProgramsSignal) {
    Process test(script("printenv SOFTHCA_FABRIC; kill -USR1 $$"));
    ASSERT_EQ(test.wait(), 128 + SIGUSR1);
    siginfo_t exit_status{};
    waitid(P_PID, test.pid(), &exit_status, WEXITED | WNOWAIT);
    EXPECT_EQ(exit_status.si_code, CLD_KILLED);
    EXPECT_FALSE(fs::exists(first_line(test.output())));
}

TEST_F(TestSubcommand, TheProgramInheritsNoDescriptorAndTheCallersSignalState) {
    EXPECT_EQ(run(script("ls /proc/$$/fd; true")).output, "0\n1\n2\n");
    const auto signals_under = [](const char* subcommand) {
        return run({"env", "--ignore-signal=CHLD,HUP", SOFTHCA_COMMAND, subcommand, "grep",
                    "^Sig[BI]", "/proc/self/status"},
                   {{"SOFTHCA_FABRIC", "new"}});
    };
    const Outcome tested = signals_under("test");
    EXPECT_EQ(tested.status, 0);
    EXPECT_EQ(tested.output, signals_under("run").output);
}

TEST_F(TestSubcommand, KillingItEndsTheProgramAndAFabricThatWasLeftUp) {
    for (const bool is_whole_group : {false, true}) {
        Process test(
            script(R"("$0" up --quiet; echo "$SOFTHCA_FABRIC"; echo $$ in; exec sleep 100)"));
        ASSERT_TRUE(test.wait_for_output(" in\n"));
        std::string folder;
        std::string pid;
        std::istringstream(test.output()) >> folder >> pid;
        ASSERT_TRUE(fs::exists(folder));
        kill(is_whole_group ? -test.pid() : test.pid(), SIGKILL);
        EXPECT_TRUE(eventually([&] { return !fs::exists(folder); }));
        EXPECT_TRUE(eventually([&] { return contents_of("/proc/" + pid + "/cmdline").empty(); }));
    }
}

}  // namespace
}  // namespace softhca::tests
