// --strict beside memory checkers and other allocators.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include "tests/support/scratch_fabric.hpp"

namespace softhca::tests {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

constexpr const char* misuse = HOSTS_DIR "/misuse";

class StrictHost : public ::testing::Test {
protected:
    Outcome launch(Command program, const std::string& bug = "") const {
        program.insert(program.begin(), {"--strict", "--"});
        if (!bug.empty()) program.push_back(bug);
        return run(fabric.command("run", program));
    }

    void expect_only_early_free_found(const Command& program) const {
        EXPECT_EQ(launch(program).output, "done\n");
        const Outcome outcome = launch(program, "early-free");
        EXPECT_EQ(outcome.status, 86);
        EXPECT_THAT(outcome.output, AllOf(HasSubstr("whose buffer was freed"),
                                          ::testing::ContainsRegex("freed at:\n.*misuse.cpp")));
    }

    ScratchFabric fabric;
};

TEST_F(StrictHost, AddressSanitizerSeesTheAdaptersAccesses) {
    const Command program{HOSTS_DIR "/misuse-address"};
    if (access(program[0].c_str(), X_OK) != 0) GTEST_SKIP() << "the compiler has no sanitizer";
    expect_only_early_free_found(program);
    EXPECT_THAT(launch(program, "short-source").output,
                AllOf(HasSubstr("heap-buffer-overflow"), HasSubstr("READ of size")));
    EXPECT_THAT(launch(program, "short-target").output,
                AllOf(HasSubstr("heap-buffer-overflow"), HasSubstr("WRITE of size")));
}

TEST_F(StrictHost, ValgrindSeesTheAdaptersAccesses) {
#if !__has_include(<valgrind/memcheck.h>)
    GTEST_SKIP() << "valgrind is not installed";
#endif
    const Command program{"valgrind", "--quiet", "--read-inline-info=no", misuse};
    EXPECT_EQ(launch(program).output, "done\n");  // so the bytes that arrived are defined
    EXPECT_THAT(launch(program, "short-source").output,
                HasSubstr("0 bytes after a block of size 9,999"));
}

TEST_F(StrictHost, SeesTheFreesOfAnotherAllocator) {
    const std::string library = "libjemalloc.so.2";
    if (!run({"env", "LD_PRELOAD=" + library, "true"}).output.empty())
        GTEST_SKIP() << library << " is not installed";
    expect_only_early_free_found(
        {"sh", "-c", "LD_PRELOAD=$LD_PRELOAD:" + library + " exec \"$@\"", "-", misuse});
}

}  // namespace
}  // namespace softhca::tests
