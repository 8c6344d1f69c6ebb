// A whole program under tight limits: it works or fails, but by no signal, and in time.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <list>

#include "os/text.hpp"
#include "tests/support/scratch_fabric.hpp"

namespace softhca::tests {
namespace {

class Limits : public ::testing::Test {
protected:
    /// The fabric's daemon starts outside the limit.
    Outcome converse_under(const std::string& limit) const {
        return run(fabric.command(
            "run",
            {"--", "sh", "-c", os::text("ulimit ", limit, "; exec " HOSTS_DIR "/host threads")}));
    }

    /// Raises the limit until the program works. Returns what the failures have said.
    std::string climb(const char* option, int first, int step) const {
        std::string complaints;
        for (int value = first; value < first + 100 * step; value += step) {
            const Outcome outcome = converse_under(os::text(option, ' ', value));
            if (outcome.status == 0) return complaints;
            // The loader gives 127 if even the program's own libraries do not fit.
            EXPECT_THAT(outcome.status, ::testing::AnyOf(1, 127))
                << value << ": " << outcome.output;
            complaints += outcome.output;
        }
        ADD_FAILURE() << "it never worked: " << complaints;
        return complaints;
    }

    ScratchFabric fabric;
};

TEST_F(Limits, OnDescriptorsFailACallAndAreNamed) {
    EXPECT_THAT(climb("-n", 4, 2), ::testing::HasSubstr("ulimit -n"));
}

TEST_F(Limits, OnAddressSpaceFailACallAndAreNamed) {
    EXPECT_THAT(climb("-v", 8000, 1000), ::testing::HasSubstr("ulimit -v"));
}

TEST_F(Limits, OnDataFailACall) {
    climb("-d", 2000, 1000);
}

TEST_F(Limits, OnProcessesFailACallAndAreNamed) {
    // The limit counts all of a user's processes and spares root, so this takes an unused user.
    const std::string user = std::to_string(100'000 + getpid());
    const Command become{"setpriv", "--reuid", user, "--regid", user, "--clear-groups"};
    const auto run_as_user = [&](const Command& words) {
        Command command = become;
        command.insert(command.end(), words.begin(), words.end());
        return run(command);
    };
    if (run_as_user({"prlimit", SOFTHCA_COMMAND, "--version"}).status != 0)
        GTEST_SKIP() << "it takes root, util-linux and a build that others may run";
    std::filesystem::permissions(fabric.scratch(), std::filesystem::perms::all);
    const char* const program = HOSTS_DIR "/host";
    for (const char* limit : {"--nproc=1", "--nproc=2"}) {
        const Outcome outcome = run_as_user({"prlimit", limit, SOFTHCA_COMMAND, "run", "--fabric",
                                             fabric.folder(), "--", program, "threads"});
        EXPECT_THAT(outcome.status, ::testing::AnyOf(1, 2));
        EXPECT_THAT(outcome.output, ::testing::HasSubstr("ulimit -u"));
    }
}

TEST_F(Limits, OnTheStackAndOnLockedMemoryDoNoHarm) {
    // Some machines allow no thread less than 128 KiB.
    const long kibibytes = std::max(64L, sysconf(_SC_THREAD_STACK_MIN) / 1024);
    for (const std::string& limit : {os::text("-s ", kibibytes), std::string("-l 0")})
        EXPECT_EQ(converse_under(limit).output, "done\n") << limit;
}

TEST_F(Limits, OfWhoeverStartsTheDaemonAreNotItsOwn) {
    const Command shell{"sh", "-c", R"(ulimit -S -f 1; exec "$0" run --fabric "$1" -- true)",
                        SOFTHCA_COMMAND, fabric.folder()};
    const Outcome outcome = run(shell);
    EXPECT_EQ(outcome.status, 0) << outcome.output;
}

TEST_F(Limits, OnTheStackDoNotHarmTheDaemon) {
    const long kibibytes = std::max(48L, sysconf(_SC_THREAD_STACK_MIN) / 1024);
    const Outcome outcome = run({"sh", "-c", R"(ulimit -s $2; exec "$0" run --fabric "$1" -- true)",
                                 SOFTHCA_COMMAND, fabric.folder(), std::to_string(kibibytes)});
    EXPECT_EQ(outcome.status, 0) << outcome.output;
}

TEST_F(Limits, OnTheDaemonsDescriptorsAreNamedToANewcomer) {
    const Command up{"sh", "-c", R"(ulimit -n 32; exec "$0" up --fabric "$1")", SOFTHCA_COMMAND,
                     fabric.folder()};
    ASSERT_EQ(run(up).status, 0);
    std::list<Process> crowd;
    const Command stay = fabric.command("run", {"--", "sh", "-c", "echo admitted; exec sleep 60"});
    while (crowd.emplace_back(stay).wait_for_output("admitted")) ASSERT_LT(crowd.size(), 32);
    EXPECT_THAT(crowd.back().output(), ::testing::HasSubstr("limit of 32 descriptors"));

    crowd.pop_front();
    EXPECT_TRUE(eventually([&] { return run(fabric.command("run", {"--", "true"})).status == 0; }));
    while (crowd.emplace_back(stay).wait_for_output("admitted")) ASSERT_LT(crowd.size(), 32);
    EXPECT_EQ(run(fabric.command("down")).status, 0);
}

TEST_F(Limits, OnMemoryAreSurvivedAtEachAllocation) {
    const Outcome outcome =
        run(fabric.command("run", {"--quiet", "--", HOSTS_DIR "/out-of-memory"}));
    EXPECT_EQ(outcome.status, 0) << outcome.output;
}

}  // namespace
}  // namespace softhca::tests
