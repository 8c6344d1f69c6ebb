#include <csignal>
#include <list>

#include "tests/support/fabric_fixture.hpp"

namespace softhca::tests {
namespace {

class Softhca : public FabricTest {
protected:
    /// The exit status of a program that insists on this MTU.
    int run_with_mtu(const char* mtu) const {
        return softhca("run", {"--mtu", mtu, "true"}).status;
    }
};

TEST_F(Softhca, ExplainsItself) {
    EXPECT_EQ(run({SOFTHCA_COMMAND, "--version"}).output, "softhca " SOFTHCA_VERSION "\n");
    const Outcome help = run({SOFTHCA_COMMAND, "run", "--help"});
    EXPECT_EQ(help.status, 0);
    EXPECT_THAT(help.output, AllOf(HasSubstr("PROGRAM"), HasSubstr("--address IP[/LEN]")));
    EXPECT_EQ(run({SOFTHCA_COMMAND}).status, 2);
}

TEST_F(Softhca, RunBecomesTheProgram) {
    Process program(fabric.command("run", {"sh", "-c", "echo pid $$; exit 7"}));
    EXPECT_EQ(program.wait(), 7);
    EXPECT_THAT(program.output(), EndsWith(os::text("pid ", program.pid(), '\n')));
}

TEST_F(Softhca, WordsAfterTheProgramAreItsOwn) {
    EXPECT_THAT(softhca("run", {"--mtu=512", "printf", "<%s>", "--mtu", "--", "[a,b]", ""}).output,
                EndsWith("<--mtu><--><[a,b]><>"));
    EXPECT_THAT(softhca("run", {"--", "printf", "<%s>", "--help"}).output, EndsWith("<--help>"));
}

TEST_F(Softhca, TheProgramInheritsNoDescriptor) {
    EXPECT_THAT(softhca("run", {"sh", "-c", "ls -l /proc/$$/fd; true"}).output,
                AllOf(HasSubstr("/dev/null"), Not(HasSubstr("socket")), Not(HasSubstr("pidfd")),
                      Not(HasSubstr("softhca.d"))));
}

TEST_F(Softhca, AWrongOptionIsRefusedBeforeTheProgramRuns) {
    const fs::path trace = fabric.scratch() / "ran";
    EXPECT_EQ(softhca("run", {"--mtu", "1500", "touch", trace}).status, 2);
    EXPECT_EQ(softhca("run", {"--no-such-option", "touch", trace}).status, 2);
    EXPECT_EQ(softhca("run", {"--verbose", "--quiet", "touch", trace}).status, 2);
    EXPECT_EQ(softhca("run", {"touch", trace}, {{"SOFTHCA_LINK", "pigeon"}}).status, 2);
    EXPECT_EQ(softhca("run", {"--"}).status, 2);
    EXPECT_FALSE(fs::exists(trace));
}

TEST_F(Softhca, AProgramThatCannotRunGivesTheShellsStatus) {
    EXPECT_EQ(softhca("run", {fabric.scratch() / "missing"}).status, 127);
    EXPECT_EQ(softhca("run", {fabric.scratch()}).status, 126);
}

TEST_F(Softhca, ANestedLauncherInheritsAndOverrides) {
    const Outcome nested = softhca(
        "run",
        {"--address", "127.0.0.2", "--address", "127.0.0.3", "--mtu", "1024", "--verbose",
         SOFTHCA_COMMAND, "run", "--mtu", "512", "--quiet", "printenv", "SOFTHCA_FABRIC",
         "SOFTHCA_ADDRESS", "SOFTHCA_MTU", "ASAN_OPTIONS", "LD_PRELOAD"},
        {{"LD_PRELOAD", "libm.so.6"}, {"ASAN_OPTIONS", "verify_asan_link_order=0:verbosity=0"}});
    EXPECT_THAT(nested.output,
                EndsWith(fabric.folder().string() +
                         "\n127.0.0.2,127.0.0.3\n512\nverify_asan_link_order=0:verbosity=0\n"
                         "libm.so.6:" +
                         (fs::canonical(SOFTHCA_LIB_DIR) / "libsofthca-shim.so\n").string()));
}

TEST_F(Softhca, AProgramKeepsItsAdapterInUseForAsLongAsItLives) {
    Process program(
        fabric.command("run", {"--mtu", "1024", "sh", "-c", "echo in; exec sleep 100"}));
    ASSERT_TRUE(program.wait_for_output("in\n"));
    EXPECT_EQ(run_with_mtu("512"), 2);
    program.signal(SIGKILL);
    program.wait();
    EXPECT_EQ(run_with_mtu("512"), 0);
}

TEST_F(Softhca, TwentyColdStartsAtOnceShareOneDaemon) {
    std::list<Process> starts;
    for (int i = 1; i <= 20; ++i) {
        starts.emplace_back(
            fabric.command("up", {"--address", os::text("127.0.1.", i), "--mtu", "1024"}));
    }
    for (Process& start : starts) EXPECT_EQ(start.wait(), 0) << start.output();
    for (int i = 1; i <= 20; ++i) {
        EXPECT_THAT(softhca("up", {"--address", os::text("127.0.1.", i)}).output,
                    HasSubstr("MTU 1024"));
    }
}

TEST_F(Softhca, UpHoldsTheAdapterUntilDown) {
    EXPECT_EQ(softhca("down").status, 0);
    EXPECT_THAT(softhca("up", {"--mtu", "1024"}).output, StartsWith("softhca0 is up"));
    EXPECT_EQ(run_with_mtu("512"), 2);
    EXPECT_EQ(softhca("down").status, 0);
    EXPECT_FALSE(fs::exists(fabric.folder()));
    EXPECT_EQ(run_with_mtu("512"), 0);
}

TEST_F(Softhca, UpInTheForegroundEndsWithASignalOrWithDown) {
    Process signalled(fabric.command("up", {"--foreground", "--mtu", "1024"}));
    ASSERT_TRUE(signalled.wait_for_output("is up"));
    EXPECT_EQ(run_with_mtu("512"), 2);
    signalled.signal(SIGTERM);
    EXPECT_EQ(signalled.wait(), 0);
    EXPECT_EQ(run_with_mtu("512"), 0);

    Process downed(fabric.command("up", {"--foreground"}));
    ASSERT_TRUE(downed.wait_for_output("is up"));
    softhca("down");
    EXPECT_EQ(downed.wait(), 0);
}

TEST_F(Softhca, ANewFabricGoesWithItsDaemon) {
    const std::string output =
        run({SOFTHCA_COMMAND, "run", "--fabric", "new", "sh", "-c",
             R"(test -d "$SOFTHCA_FABRIC" && printf '=%s' "$SOFTHCA_FABRIC")"})
            .output;
    ASSERT_THAT(output, HasSubstr("=/tmp/softhca-"));
    EXPECT_TRUE(eventually([&] { return !fs::exists(output.substr(output.rfind('=') + 1)); }));
}

TEST_F(Softhca, EnvSurvivesEval) {
    const std::string awkward = fabric.scratch() / R"(it's a "$HOME" `pwd` \ *)";
    const char* script =
        R"sh(eval "$("$0" env --fabric "$1")" && printenv SOFTHCA_FABRIC ASAN_OPTIONS)sh";
    const Outcome shell =
        run({"sh", "-c", script, SOFTHCA_COMMAND, awkward}, {{"ASAN_OPTIONS", ""}});
    EXPECT_THAT(shell.output, EndsWith(awkward + "\nverify_asan_link_order=0\n"));
    EXPECT_EQ(run({SOFTHCA_COMMAND, "down", "--fabric", awkward}).status, 0);
}

TEST_F(Softhca, WorksFromAPathWithASpaceAndExplainsOneWithAColon) {
    const auto env_when_installed_in = [&](const char* name) {
        const fs::path prefix = fabric.scratch() / name;
        fs::create_directories(prefix / "lib");
        fs::create_directory(prefix / "bin");
        fs::create_directory_symlink(SOFTHCA_LIB_DIR, prefix / "lib/softhca");
        fs::copy(SOFTHCA_COMMAND, prefix / "bin");
        return run({prefix / "bin/softhca", "env", "--fabric", fabric.folder()}).output;
    };
    EXPECT_THAT(env_when_installed_in("a b"),
                AllOf(HasSubstr("a b/lib/softhca'"), HasSubstr("LD_PRELOAD='libsofthca-shim.so'")));
    EXPECT_THAT(env_when_installed_in("a:b"), HasSubstr("without a colon"));
}

}  // namespace
}  // namespace softhca::tests
