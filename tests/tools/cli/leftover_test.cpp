// What `softhca test` does with the processes that a test leaves running.

#include <csignal>

#include "tests/tools/cli/test_subcommand.hpp"

namespace softhca::tests {
namespace {

class Leftovers : public TestSubcommand {
protected:
    static bool is_running(const std::string& pid) {
        return !contents_of("/proc/" + pid + "/cmdline").empty();
    }

    /// Returns a shell line that starts a server, waits until that has set its trap, and prints its
    /// PID.
    std::string start_server(const std::string& on_term, const std::string& launcher = "") const {
        const std::string ready = os::text('"', (fabric.scratch() / "ready").native(), '"');
        return os::text("(", launcher, " sh -c 'trap \"", on_term, "\" TERM; echo $$ >", ready,
                        "; while :; do sleep 0.01; done' 2>/dev/null &); until [ -s ", ready,
                        " ]; do sleep 0.01; done; cat ", ready, "; ");
    }
};

TEST_F(Leftovers, GetTermEvenWhenStoppedInASessionOfTheirOwn) {
    const Outcome outcome =
        run(script(start_server("echo cleaned up; exit", "setsid") + "kill -STOP $(cat " +
                   fabric.scratch().native() + "/ready); exit 3"));
    EXPECT_EQ(outcome.status, 3);
    EXPECT_THAT(outcome.output, HasSubstr("cleaned up"));
    EXPECT_FALSE(is_running(first_line(outcome.output)));
}

TEST_F(Leftovers, GetKillIfTheyOutlastTerm) {
    const Outcome outcome = run(script(start_server("echo going on")));
    EXPECT_EQ(outcome.status, 0);
    EXPECT_THAT(outcome.output, AllOf(HasSubstr("going on\n"), HasSubstr("sending KILL")));
    EXPECT_FALSE(is_running(first_line(outcome.output)));
}

TEST_F(Leftovers, EndAlsoWhenTheRunnerKillsTheTestsGroup) {
    Process test(script(start_server("exit", "setsid") + "echo in; exec sleep 100"));
    ASSERT_TRUE(test.wait_for_output("in\n"));
    kill(-test.pid(), SIGKILL);
    EXPECT_TRUE(eventually([&] { return !is_running(first_line(test.output())); }));
}

TEST_F(Leftovers, DoNotIncludeTheCallersOwnChildren) {
    Process test({"sh", "-c", R"(sleep 100 & echo $!; exec "$0" test sh -c 'sleep 100 & echo $!')",
                  SOFTHCA_COMMAND});
    ASSERT_EQ(test.wait(), 0);
    std::string callers;
    std::string tests;
    std::istringstream(test.output()) >> callers >> tests;
    EXPECT_TRUE(is_running(callers));
    EXPECT_FALSE(is_running(tests));
}

TEST_F(Leftovers, DoNotIncludeTheDaemonOfAnotherFabric) {
    const Outcome outcome =
        run(script(os::text(R"("$0" up --quiet --fabric )", fabric.folder()), {"--verbose"}));
    EXPECT_EQ(outcome.status, 0);
    EXPECT_THAT(outcome.output, Not(HasSubstr("has left")));
    EXPECT_THAT(softhca("run", {"--mtu", "512", "true"}).output, HasSubstr("4096"));
}

}  // namespace
}  // namespace softhca::tests
