// Programs that cannot get the device are told why, and no others are.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <filesystem>
#include <sstream>
#include <string>

#include "tests/support/scratch_fabric.hpp"
#include "tests/verbs-provider/shim/launch.hpp"

namespace softhca::tests {
namespace {

constexpr const char* starter = PROGRAMS_DIR "/start";
constexpr const char* static_starter = PROGRAMS_DIR "/start-static";
constexpr const char* shared_counter = PROGRAMS_DIR "/count-shared";
constexpr const char* static_counter = PROGRAMS_DIR "/count-static";
constexpr const char* plug_in_loader = PROGRAMS_DIR "/load-plug-in";
constexpr const char* runpath_loader = PROGRAMS_DIR "/load-plug-in-by-runpath";
constexpr const char* counting_plug_in = PROGRAMS_DIR "/plug-ins/libcounting-plug-in.so";

/// The lines that softhca prints for a command.
std::string explanations_of(Command command, const Environment& extra = {}) {
    command.insert(command.begin(), "--");
    const Outcome outcome = launch(command, extra);
    EXPECT_EQ(outcome.status, 0) << outcome.output;
    std::istringstream lines(outcome.output);
    std::string ours;
    for (std::string line; std::getline(lines, line);) {
        if (line.starts_with("softhca")) ours += line + '\n';
    }
    return ours;
}

auto Explains(const std::string& subject, const std::string& cause) {
    return testing::MatchesRegex("softhca: [^\n]*" + subject + " gets no device, because [^\n]*" +
                                 cause + "[^\n]*\n");
}

TEST(NoDevice, IsExplainedToAStaticProgram) {
    EXPECT_THAT(explanations_of({static_counter}), Explains("count-static", "statically"));
    EXPECT_THAT(
        explanations_of({"env", "-u", "LD_PRELOAD", SOFTHCA_COMMAND, "run", static_counter}),
        Explains("count-static", "statically"));
    EXPECT_THAT(explanations_of({"sh", "-c", "count-static; true"},
                                {{"PATH", "/usr/bin:/bin:" PROGRAMS_DIR}}),
                Explains("count-static", "statically"));
    EXPECT_EQ(launch({"--quiet", "--", static_counter}).output.find("softhca"), std::string::npos);
}

TEST(NoDevice, IsExplainedHoweverTheProgramIsStarted) {
    for (const std::string call : {"execve", "execv", "execvp", "execvpe", "execl", "execlp",
                                   "execle", "posix_spawn", "posix_spawnp"}) {
        SCOPED_TRACE(call);
        const bool searches = call.ends_with('p') || call == "execvpe";
        const Environment path{{"PATH", "/nowhere::" PROGRAMS_DIR}, {"WORD", "kept"}};
        const Outcome told =
            run({starter, call, searches ? "count-static" : static_counter, "a", "b"}, path);
        EXPECT_THAT(told.output, testing::HasSubstr("count-static gets no device"));
        EXPECT_EQ(run({starter, call, "/bin/sh", "-c", "echo $WORD"}, path).output, "kept\n");
    }
}

TEST(NoDevice, IsNotMentionedToAStaticProgramWithoutVerbsWhoseChildHasTheDevice) {
    const Outcome outcome = launch({"--", static_starter, "execv", shared_counter, "a", "b"});
    EXPECT_EQ(outcome.output, "1 devices\n");
}

TEST(NoDevice, IsExplainedToAProgramWithLibibverbsInside) {
    EXPECT_THAT(explanations_of({PROGRAMS_DIR "/count-archive"}),
                Explains("count-archive", "own copy of libibverbs"));
    EXPECT_EQ(explanations_of({"bash", "-c", "test -c /dev/infiniband/uverbs0"}), "");
}

TEST(NoDevice, IsExplainedToASetgidProgram) {
    const ScratchFabric files;
    const std::string program = files.scratch() / "count";
    std::filesystem::copy(shared_counter, program);
    struct statvfs mount {};
    statvfs(program.c_str(), &mount);
    if (chown(program.c_str(), getuid(), getgid() + 1) != 0 || (mount.f_flag & ST_NOSUID) != 0 ||
        prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1) {
        GTEST_SKIP() << "needs root, and a file system that honours setgid";
    }
    EXPECT_EQ(explanations_of({program}), "");
    ASSERT_EQ(chmod(program.c_str(), S_ISGID | S_IRWXU | S_IXGRP), 0);
    EXPECT_THAT(explanations_of({program}), Explains("count", "setgid"));
}

TEST(NoDevice, IsExplainedAfterDeepBinding) {
    const auto explains = Explains("libibverbs.so.1", "RTLD_DEEPBIND");
    EXPECT_THAT(explanations_of({plug_in_loader, "deep", "libibverbs.so.1"}), explains);
    EXPECT_THAT(explanations_of({runpath_loader, "deep", "libibverbs.so.1"}), explains);
    EXPECT_THAT(explanations_of({plug_in_loader, "deep", counting_plug_in}), explains);
    EXPECT_THAT(explanations_of({plug_in_loader, "deep", "libcounting-plug-in.so"},
                                {{"LD_LIBRARY_PATH", PROGRAMS_DIR "/plug-ins"}}),
                explains);
}

TEST(NoDevice, IsExplainedInAnotherNamespaceOfTheLoader) {
    EXPECT_THAT(explanations_of({plug_in_loader, "apart", "libibverbs.so.1"}),
                Explains("libibverbs.so.1", "dlmopen"));
    EXPECT_EQ(launch({"--", plug_in_loader, "apart", "libm.so.6"}).output, "");
    EXPECT_EQ(launch({"--", runpath_loader, "apart", "libcounting-plug-in.so"}).status, 0);
}

TEST(NoDevice, IsNotMentionedWhereDeepBindingDoesNoHarm) {
    EXPECT_EQ(launch({"--", plug_in_loader, "deep", "libm.so.6"}).output, "");
    EXPECT_EQ(launch({"--", "sh", "-c", R"(LD_PRELOAD="$LD_PRELOAD libibverbs.so.1" "$@")", "sh",
                      plug_in_loader, "deep", counting_plug_in})
                  .output,
              "1 devices\n");
}

TEST(Dlopen, KeepsTheCallersRunpathAndOrigin) {
    for (const char* file : {"libcounting-plug-in.so", "$ORIGIN/plug-ins/libcounting-plug-in.so"}) {
        EXPECT_EQ(launch({"--", runpath_loader, "plain", file}).output, "1 devices\n");
        EXPECT_EQ(launch({"--", runpath_loader, "deep", file}).status, 0) << file;
    }
    EXPECT_THAT(launch({"--", plug_in_loader, "deep", "libcounting-plug-in.so"}).output,
                testing::HasSubstr("cannot open shared object file"));
}

}  // namespace
}  // namespace softhca::tests
