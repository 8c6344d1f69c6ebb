// Writing to sysfs.

#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "os/descriptor.hpp"
#include "tests/support/files.hpp"
#include "tests/verbs-provider/shim/launch.hpp"

namespace softhca::tests {
namespace {

constexpr const char* device_folder = "/sys/class/infiniband/softhca0";

/// What the script prints in the first device's folder, which is also $D.
std::string in_device_folder(Command options, const std::string& script) {
    options.insert(options.end(), {"--", "bash", "-c", "cd $D\n" + script});
    return launch(options, {{"D", device_folder}, {"LC_ALL", "C"}}).output;
}

int errno_unless(bool has_succeeded) {
    return has_succeeded ? 0 : errno;
}

TEST(SysfsWrite, IsRefusedForAReadOnlyAttributeByEveryWay) {
    const std::filesystem::path file = std::filesystem::path(device_folder) / "node_type";
    const std::filesystem::path real = canonical(file);
    const os::Descriptor folder(open(device_folder, O_PATH | O_DIRECTORY));
    EXPECT_EQ(errno_unless(openat(folder.get(), "node_type", O_WRONLY) >= 0), EACCES);
    ASSERT_EQ(chdir(device_folder), 0);
    for (const char* path : {file.c_str(), real.c_str(), "node_type", "device/numa_node", "new"}) {
        SCOPED_TRACE(path);
        EXPECT_EQ(errno_unless(open(path, O_RDWR | O_CREAT, 0600) >= 0), EACCES);
        EXPECT_EQ(errno_unless(open(path, O_RDONLY | O_TRUNC | O_CREAT, 0600) >= 0), EACCES);
        EXPECT_EQ(errno_unless(creat(path, 0600) >= 0), EACCES);
        EXPECT_EQ(errno_unless(std::fopen(path, "a") != nullptr), EACCES);
    }
    EXPECT_EQ(errno_unless(std::fopen("node_type", "r+") != nullptr), EACCES);
    EXPECT_EQ(contents_of(file), "1: CA\n");
}

TEST(SysfsWrite, CannotRemoveTruncateOrAddAFile) {
    const int refusal = geteuid() == 0 ? EPERM : EACCES;
    ASSERT_EQ(chdir(device_folder), 0);
    for (const std::filesystem::path folder : {device_folder, "."}) {
        SCOPED_TRACE(folder);
        const auto file = folder / "node_type", absent = folder / "new";
        EXPECT_EQ(errno_unless(truncate(file.c_str(), 0) == 0), geteuid() == 0 ? 0 : EACCES);
        EXPECT_EQ(errno_unless(chmod(file.c_str(), 0) == 0), EPERM);
        EXPECT_EQ(errno_unless(unlink(file.c_str()) == 0), refusal);
        EXPECT_EQ(errno_unless(unlink(absent.c_str()) == 0), ENOENT);
        EXPECT_EQ(errno_unless(rename(file.c_str(), absent.c_str()) == 0), refusal);
        EXPECT_EQ(errno_unless(mkdir(absent.c_str(), 0700) == 0), refusal);
        EXPECT_EQ(errno_unless(mkdir((folder / "ports/").c_str(), 0700) == 0), EEXIST);
        EXPECT_EQ(contents_of(file), "1: CA\n");
    }
}

TEST(SysfsWrite, CannotChangeWhoMayReadAFile) {
    const auto file = std::filesystem::path(device_folder) / "node_type";
    const os::Descriptor opened(open(file.c_str(), O_RDONLY));
    EXPECT_EQ(errno_unless(lchmod(file.c_str(), 0) == 0), EPERM);
    EXPECT_EQ(errno_unless(fchmod(opened.get(), 0) == 0), EPERM);
    EXPECT_EQ(errno_unless(chown(file.c_str(), getuid(), getgid()) == 0), EPERM);
    EXPECT_EQ(errno_unless(lchown(file.c_str(), getuid(), getgid()) == 0), EPERM);
    EXPECT_EQ(errno_unless(fchown(opened.get(), getuid(), getgid()) == 0), EPERM);

    const os::Descriptor other(memfd_create("other", 0));
    EXPECT_EQ(fchmod(other.get(), 0), 0);
    EXPECT_EQ(fchown(other.get(), getuid(), getgid()), 0);
}

TEST(SysfsWrite, ByTheUsualToolsChangesNothing) {
    EXPECT_EQ(in_device_folder({}, R"sh(
        show() { ls -lR .; cat fw_ver; }
        before=$(show)
        { sed -i s/0/9/ fw_ver; rm -rf board_id device ports; mv node_type x; mkdir y; mkfifo z
          ln -s hw_rev s; ln hw_rev h; chmod -R 700 .; find . -delete; } 2> /dev/null
        [ "$before" = "$(show)" ] && echo same)sh"),
              "same\n");
}

TEST(SysfsWrite, LeavesLinksToTheTreeAndOtherFabricsRemovable) {
    EXPECT_EQ(in_device_folder({}, R"sh(
        outside=$(realpath --relative-to=. "$(mktemp -d)")
        mkdir -p $outside/softhca.d/sysfs-0/class; ln -s "$(pwd -P)/fw_ver" $outside/link
        rm $outside/link && rm -r $outside && echo removed)sh"),
              "removed\n");
}

TEST(SysfsWrite, CannotReachOneFileThroughAnother) {
    EXPECT_EQ(in_device_folder({}, "find -H device -type f -links +1; echo done"), "done\n");
}

TEST(SysfsWrite, LeavesOtherFilesWritableFromWithinTheTree) {
    EXPECT_EQ(in_device_folder({}, R"sh(
        echo free > "$(realpath --relative-to=. "$SOFTHCA_FABRIC")/note"
        cat "$SOFTHCA_FABRIC/note"; rm "$SOFTHCA_FABRIC/note")sh"),
              "free\n");
}

TEST(SysfsWrite, IsRefusedForTheNodesNameWithoutRoot) {
    const std::filesystem::path file = std::filesystem::path(device_folder) / "node_desc";
    ASSERT_EQ(contents_of(file), "softhca0\n");
    const uid_t user = geteuid();
    if (user == 0 && seteuid(65534) != 0) GTEST_SKIP() << "there is no other user";
    EXPECT_EQ(errno_unless(open(file.c_str(), O_WRONLY) >= 0), EACCES);
    EXPECT_EQ(seteuid(user), 0);
}

TEST(SysfsWrite, NamesTheNode) {
    if (geteuid() != 0) GTEST_SKIP() << "needs root";
    // As in Linux, echo's newline is kept, and only the first 64 bytes are.
    EXPECT_EQ(in_device_folder({"--address", "127.0.0.2", "--address", "127.0.0.3"}, R"(
        echo host1 HCA-1 > $D/node_desc; cat node_desc
        printf second >> node_desc; : > node_desc; cat $D/node_desc
        printf %070d 0 | tee node_desc > /dev/null; wc -c < node_desc
        cat /sys/class/infiniband_verbs/uverbs0/ibdev /sys/class/infiniband/softhca1/node_desc)"),
              "host1 HCA-1\n\nsecond\n65\nsofthca0\nsofthca1\n");
}

TEST(SysfsWrite, NamesTheNodeInItsSubnet) {
    if (geteuid() != 0) GTEST_SKIP() << "needs root";
    EXPECT_THAT(in_device_folder({"--link-layer", "infiniband"},
                                 "printf 'host1 HCA-1' > node_desc; cat node_desc; " SOFTHCA_COMMAND
                                 " map --json"),
                testing::ContainsRegex("^host1 HCA-1\n.*\"host1 HCA-1\""));
}

}  // namespace
}  // namespace softhca::tests
