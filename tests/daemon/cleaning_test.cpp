// systemd-tmpfiles ages files out of /tmp, but passes over a folder that somebody has locked.
#include <fcntl.h>
#include <sys/file.h>

#include "fabric/ipc/fabric_folder.hpp"
#include "fabric/membership.hpp"
#include "tests/support/fabric_fixture.hpp"

namespace softhca::tests {
namespace {

class Cleaning : public FabricTest {
protected:
    /// As systemd-tmpfiles finds out.
    bool is_protected() const {
        const os::Descriptor folder(open(fabric.folder().c_str(), O_RDONLY | O_DIRECTORY));
        return flock(folder.get(), LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK;
    }
};

TEST_F(Cleaning, IsKeptOutByTheDaemonAloneAndByAUserAlone) {
    ASSERT_EQ(softhca("up").status, 0);
    EXPECT_TRUE(is_protected());
    {
        const fabric::Membership user(fabric.settings(), fabric::describe(fabric.settings()));
        fabric.kill_daemon();
        EXPECT_TRUE(is_protected());
    }
    EXPECT_TRUE(eventually([&] { return !is_protected(); }));
}

TEST_F(Cleaning, BySystemdTakesAFabricsFilesOnlyOnceNobodyUsesIt) {
    if (run({"sh", "-c", "systemd-tmpfiles --version"}).status != 0)
        GTEST_SKIP() << "systemd-tmpfiles is not installed";
    // The rule names nothing but this test's own folder, and takes files of any age.
    const fs::path rule = fabric.scratch() / "rule.conf";
    const auto clean = [&] {
        std::ofstream(rule) << "e " << fabric.scratch().native() << " - - - 0\n";
        const Outcome outcome = run({"systemd-tmpfiles", "--clean", rule});
        EXPECT_EQ(outcome.status, 0) << outcome.output;
    };
    const fs::path directory = fabric.folder() / fabric::state_folder_name / "directory";
    {
        const fabric::Membership user(fabric.settings(), fabric::describe(fabric.settings()));
        fabric.kill_daemon();
        clean();
        EXPECT_TRUE(fs::exists(directory));
    }
    EXPECT_TRUE(eventually([&] {
        clean();
        return !fs::exists(directory);
    }));
}

}  // namespace
}  // namespace softhca::tests
