// What `softhca stats` and `softhca test --timeout` say about processes that wait.

#include <csignal>

#include "tests/tools/cli/test_subcommand.hpp"

namespace softhca::tests {
namespace {

using testing::ContainsRegex;

struct Hang {
    std::string way;  ///< the argument of programs/waiter.cpp
    std::string kind;
    std::string pattern;

    friend std::ostream& operator<<(std::ostream& out, const Hang& hang) { return out << hang.way; }
};

class Waits : public FabricTest {
protected:
    /// Asks until the output matches, since the program may need a moment more to get stuck.
    void expect_stats(const Command& options, const testing::Matcher<std::string>& matcher) const {
        std::string output;
        eventually([&] { return matcher.Matches(output = softhca("stats", options).output); });
        EXPECT_THAT(output, matcher);
    }

    Command waiter(const std::string& way) const {
        return fabric.command("run", {WAITER_PROGRAM, way});
    }
};

class EachWait : public Waits, public testing::WithParamInterface<Hang> {};

TEST_P(EachWait, IsNamedByStats) {
    const auto& [way, kind, pattern] = GetParam();
    Process program(waiter(way));
    ASSERT_TRUE(program.wait_for_output("ready")) << program.output();
    expect_stats({"--json"},
                 ContainsRegex(os::text(R"("kind": ")", kind, R"(",\s*"text": "[^"]*)", pattern)));
}

INSTANTIATE_TEST_SUITE_P(
    Hangs, EachWait,
    testing::ValuesIn(std::vector<Hang>{
        {"armed-late", "cq-armed-late", "CQ armed, with 1 completion unpolled"},
        {"unsolicited", "cq-armed-late", "solicited completions only, with 1 completion"},
        {"not-armed", "cq-not-armed", "CQ not armed, with 2 completions unpolled"},
        {"event-unread", "cq-event-unread", "CQ event unread, with 1 completion"},
        {"unacknowledged", "event-unacknowledged", "ibv_destroy_cq waits for 1 event read but not"},
        {"overrun", "cq-overrun", "CQ overrun"},
        {"overrun", "async-event-unread",
         "2 asynchronous events unread, ending with IBV_EVENT_QP_FATAL"},
        {"no-receive", "peer-has-no-receive", "the peer has no receive posted;"},
        {"no-work", "no-work", "CQ polled and empty: .* has no work outstanding"},
        {"message", "message", "CQ armed and empty: .* has 1 receive posted"},
        {"peer-gone", "peer-gone", "1 receive posted; .* does not exist"},
        {"peer-in-error", "peer-in-error", "1 receive posted; the peer .* is in ERR"},
        {"qp-error", "qp-error", "CQ armed and empty: QP 0x[0-9a-f]+ is in ERR"},
        {"unanswered", "send-unanswered", "has no answer; .* does not exist"},
        {"paused", "send-unanswered", "has not been sent; the QP is in SQD"},
        {"cm-event", "cm-event", "a thread waits for an event"},
        {"cm-unacknowledged", "cm-event-unacknowledged", "rdma_destroy_id waits"},
        {"cm-undecided", "cm-event", "neither accepted nor rejected"},
        {"cm-undecided", "connection", "listening for a connection on port 7471"},
    }),
    [](const auto& test) {
        std::string name = test.param.way + '_' + test.param.kind;
        std::ranges::replace(name, '-', '_');
        return name;
    });

TEST_F(Waits, AProcessThatHasLeftNothingUndoneHasNone) {
    for (const char* way : {"idle", "cm-destroyed"}) {
        Process program(waiter(way));
        ASSERT_TRUE(program.wait_for_output("ready")) << program.output();
        expect_stats({}, AllOf(HasSubstr("\"waiter\""), Not(HasSubstr("waiting:"))));
    }
}

TEST_F(Waits, AStoppedProcessIsSaidToBeAndAnswersOnceItContinues) {
    Process program(waiter("not-armed"));
    ASSERT_TRUE(program.wait_for_output("ready"));
    program.signal(SIGSTOP);
    expect_stats({}, HasSubstr("    waiting: it is stopped by a signal\n"));
    program.signal(SIGCONT);
    expect_stats({}, HasSubstr("    waiting: CQ not armed"));
}

class TestTimeout : public TestSubcommand {
protected:
    /// Tries longer time-outs until the output matches, since a slow machine may need them. In the
    /// script, $W is programs/waiter.cpp.
    static void expect_verdict(const std::string& text,
                               const testing::Matcher<std::string>& matcher) {
        Outcome outcome;
        for (const char* timeout : {"300ms", "2s", "10s"}) {
            outcome = run(script(text, {"--timeout", timeout, "--quiet"}), {{"W", WAITER_PROGRAM}});
            if (matcher.Matches(outcome.output)) break;
        }
        EXPECT_EQ(outcome.status, 124);
        EXPECT_THAT(outcome.output, matcher);
    }
};

TEST_F(TestTimeout, NamesTheLikeliestCauseFirstAndTellsListenersFromTheStuck) {
    expect_verdict("$W listen & $W armed-late & $W cm-unread & wait",
                   ContainsRegex("the test fails: it still runs after its time-out of [0-9]+m?s\n"
                                 "softhca: waiter .process [0-9]+.: CQ armed, with 1 completion.*"
                                 "softhca: waiter .* 1 event unread, beginning with ADDR_RESOLVED.*"
                                 "softhca: waiter .* listening for a connection on port 7471.*"
                                 "softhca: sh .process [0-9]+.: it waits for a"));
}

TEST_F(TestTimeout, ShowsWhereAThreadIsWithoutTheProvidersFrames) {
#ifndef SOFTHCA_BACKTRACE_HEADER
    GTEST_SKIP() << "needs libbacktrace";
#endif
    expect_verdict("$W no-work",
                   AllOf(ContainsRegex("  thread [0-9]+ at:\n.*spin_on[^\n]*waiter.cpp:[0-9]+\n"),
                         Not(HasSubstr("softhca::"))));
}

TEST_F(TestTimeout, SaysSoIfMessagesStillPass) {
    expect_verdict("$W busy", ContainsRegex("waiter .process [0-9]+.: messages still pass"));
}

TEST_F(TestTimeout, EndsEveryProcessEvenAStoppedOneInAnotherSession) {
    const fs::path file = fabric.scratch() / "pid";
    expect_verdict(os::text("setsid sh -c 'echo $$ > ", file, "; kill -STOP $$' & wait"),
                   HasSubstr("it is stopped by a signal"));
    EXPECT_FALSE(fs::exists("/proc/" + first_line(contents_of(file))));
}

TEST_F(TestTimeout, LeavesATestThatEndsInTimeAlone) {
    EXPECT_EQ(run(script("$2; exit 3", {"--timeout", "1min"})).status, 3);
    EXPECT_EQ(run(script("sleep 0.2", {"--timeout", "0"})).status, 0);
}

TEST_F(TestTimeout, DoesNotCountTheTimeThatLeftoversTakeToEnd) {
    // The leftover outlasts each time-out. On a slow machine the script itself may overrun one.
    const auto passes = [](int seconds) {
        const std::string leftover = os::text("trap '' TERM; sleep ", seconds + 0.5, " &");
        return run(script(leftover, {"--timeout", os::text(seconds, 's')})).status == 0;
    };
    EXPECT_TRUE(passes(1) || passes(3));
}

TEST_F(TestTimeout, WorksAfterTheTestHasTakenItsFabricDown) {
    expect_verdict("$0 down; exec sleep 100", HasSubstr("softhca: sleep (process "));
}

TEST_F(TestTimeout, HasAVariableThatNestedTestsDoNotInherit) {
    EXPECT_EQ(run(command({"sleep", "100"}), {{"SOFTHCA_TIMEOUT", "1ms"}}).status, 124);
    EXPECT_EQ(run(command({"printenv", "SOFTHCA_TIMEOUT"}), {{"SOFTHCA_TIMEOUT", "1min"}}).status,
              1);
}

TEST_F(TestTimeout, NeedsAUnit) {
    const Outcome outcome = run(command({"--timeout", "5", "true"}));
    EXPECT_EQ(outcome.status, 2);
    EXPECT_THAT(outcome.output, AllOf(HasSubstr("--timeout"), HasSubstr("add a unit")));
}

}  // namespace
}  // namespace softhca::tests
