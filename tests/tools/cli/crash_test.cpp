// softhca test --catch-crashes

#include "fabric/config/test_log.hpp"
#include "tests/tools/cli/test_subcommand.hpp"

namespace softhca::tests {
namespace {

using testing::ContainsRegex;

class Crashes : public TestSubcommand {
protected:
    /// The script ignores what becomes of the program.
    static Outcome in_background(const std::string& way, Command options = {"--catch-crashes"},
                                 const std::string& program = CRASHER_PROGRAM) {
        return run(script(
            os::text("ulimit -c 0; ", program, ' ', way, " 2>/dev/null & wait $!; echo status $?"),
            std::move(options)));
    }

    static auto begins_in_store() {
#ifdef SOFTHCA_BACKTRACE_HEADER
        return ContainsRegex("#0 [^\n]*store[^\n]*crasher.cpp:20\n");
#else
        return ContainsRegex("#0 [^\n]*crasher");
#endif
    }
};

TEST_F(Crashes, GoUnnoticedWithoutTheOption) {
    const Outcome outcome = in_background("store", {});
    EXPECT_EQ(outcome.status, 0);
    EXPECT_THAT(outcome.output, HasSubstr("status 139"));
}

TEST_F(Crashes, AFaultShowsWhereItHappenedWhateverTheProgramsHandlerDoes) {
    const std::map<std::string, int> statuses{{"store", 139},    {"child", 0}, {"kill-again", 139},
                                              {"one-shot", 139}, {"exit", 1},  {"_exit", 1},
                                              {"damage", 139}};
    for (const auto& [way, status] : statuses) {
        const Outcome outcome = in_background(way);
        EXPECT_EQ(outcome.status, 89) << way;
        EXPECT_THAT(outcome.output,
                    AllOf(HasSubstr("the test fails: crasher (process "),
                          HasSubstr("has crashed: SIGSEGV at the address 0x0"), begins_in_store(),
                          HasSubstr(os::text("status ", status, '\n'))))
            << way;
    }
}

TEST_F(Crashes, AbortAndAnOverflowOfTheStackAreCaught) {
    EXPECT_THAT(in_background("abort").output, HasSubstr("has crashed: SIGABRT\n    #0"));
    EXPECT_THAT(in_background("handled-abort").output, HasSubstr("has crashed: SIGABRT\n    #0"));
    EXPECT_THAT(in_background("overflow").output, ContainsRegex("has crashed: SIGSEGV.*#40"));
}

TEST_F(Crashes, ASignalThatTheProgramSurvivesIsNoCrash) {
    const std::map<std::string, int> statuses{
        {"open-page", 0}, {"jump-back", 3}, {"handled-raise", 0}, {"look", 0}};
    for (const auto& [way, status] : statuses) {
        const Outcome outcome = in_background(way, {"--catch-crashes", "--quiet"});
        EXPECT_EQ(outcome.status, 0) << way;
        EXPECT_EQ(outcome.output, os::text("status ", status, '\n')) << way;
    }
}

TEST_F(Crashes, AnErrorThatASanitizerFindsIsACrashButALeakIsNot) {
    const std::string program = CRASHER_PROGRAM "-address";
    if (!fs::exists(program)) GTEST_SKIP() << "needs AddressSanitizer";
    const auto sanitized = [&](const char* way) {
        return in_background(way, {"--catch-crashes"},
                             "ASAN_OPTIONS=$ASAN_OPTIONS:symbolize=0 " + program);
    };
    EXPECT_THAT(sanitized("freed").output, HasSubstr("crashed: a sanitizer has found an error"));
    EXPECT_THAT(sanitized("store").output, begins_in_store());
    EXPECT_EQ(sanitized("leak").status, 0);
}

TEST_F(Crashes, AProgramWithoutTheShimCountsByItsSignal) {
    const Outcome outcome = run(script(
        "ulimit -c 0; exec env -u LD_PRELOAD " CRASHER_PROGRAM " store", {"--catch-crashes"}));
    EXPECT_EQ(outcome.status, 89);
    EXPECT_THAT(outcome.output, HasSubstr("has crashed: SIGSEGV, with no stack"));
}

TEST_F(Crashes, ThoseOfAnInnerTestDoNotCountForTheOuter) {
    EXPECT_EQ(run(script("ulimit -c 0; $0 test " CRASHER_PROGRAM " store; [ $? = 89 ]",
                         {"--catch-crashes"}))
                  .status,
              0);
}

TEST_F(Crashes, EveryFindingIsPassedToTheOuterLog) {
    using fabric::TestFinding;
    const fs::path path = fabric.scratch() / "outer-log";
    const auto log = fabric::TestLog::create(path);
    const Environment outer{{"SOFTHCA_TEST_LOG", path}};
    EXPECT_EQ(run(script("ulimit -c 0; " CRASHER_PROGRAM " store; $2 early",
                         {"--strict", "--catch-crashes"}),
                  outer)
                  .status,
              86);
    EXPECT_EQ(run(command({"--timeout", "100ms", "sleep", "100"}), outer).status, 124);

    std::vector<TestFinding> findings;
    std::uint64_t offset = 0;
    for (const auto& [kind, text] : log->read(offset)) {
        if (kind == fabric::TestLog::Kind::inner_finding)
            findings.push_back(TestFinding::decode(text));
    }
    ASSERT_EQ(findings.size(), 3);
    EXPECT_EQ(findings[0].cause, TestFinding::Cause::crash);
    EXPECT_THAT(findings[0].text, begins_in_store());
    EXPECT_EQ(findings[1].cause, TestFinding::Cause::strict);
    EXPECT_THAT(findings[1].process, HasSubstr("sender (process "));
    EXPECT_EQ(findings[2].cause, TestFinding::Cause::hang);
    ASSERT_EQ(findings[2].waits.size(), 1);
    EXPECT_FALSE(findings[2].waits[0].is_on_rdma());
}

}  // namespace
}  // namespace softhca::tests
