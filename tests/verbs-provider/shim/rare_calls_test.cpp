// The device's files, through the less common calls of libc.

#include <dirent.h>
#include <fcntl.h>
#include <fts.h>
#include <ftw.h>
#include <glob.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <linux/seccomp.h>
#include <spawn.h>
#include <sys/inotify.h>
#include <sys/ipc.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <map>
#include <memory>
#include <span>

#include "os/descriptor.hpp"
#include "tests/support/process.hpp"

namespace softhca::tests {
namespace {

using testing::Contains;
using testing::ElementsAre;

constexpr const char* class_folder = "/sys/class/infiniband";
constexpr const char* node_folder = "/dev/infiniband";
constexpr const char* type_file = "/sys/class/infiniband/softhca0/node_type";

/// The kinds of file that a walk has met, by path.
using Kinds = std::map<std::string, mode_t>;

const Kinds& kinds_of_nodes() {
    static const Kinds kinds{{"/dev/infiniband", S_IFDIR},
                             {"/dev/infiniband/rdma_cm", S_IFCHR},
                             {"/dev/infiniband/umad0", S_IFCHR},
                             {"/dev/infiniband/uverbs0", S_IFCHR}};
    return kinds;
}

std::vector<std::string> matches_of(const char* pattern) {
    glob_t found{};
    glob(pattern, 0, nullptr, &found);
    std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
    globfree(&found);
    return paths;
}

TEST(RareCalls, AskAboutTheFiles) {
    struct statfs file_system {};
    ASSERT_EQ(statfs(class_folder, &file_system), 0);
    EXPECT_EQ(file_system.f_type, SYSFS_MAGIC);
    struct statvfs volume {};
    EXPECT_EQ(statvfs(node_folder, &volume), 0);
    EXPECT_GT(pathconf(class_folder, _PC_NAME_MAX), 0);
    EXPECT_NE(ftok(type_file, 1), -1);
    const os::Descriptor queue(inotify_init1(IN_CLOEXEC));
    EXPECT_GE(inotify_add_watch(queue.get(), node_folder, IN_CREATE), 0);
    EXPECT_EQ(utimensat(AT_FDCWD, type_file, nullptr, 0) < 0 ? errno : 0, EPERM);
}

TEST(RareCalls, SyscallFindsThem) {
    const os::Descriptor file(static_cast<int>(syscall(SYS_openat, AT_FDCWD, type_file, O_RDONLY)));
    std::array<char, 16> text{};
    syscall(SYS_read, file.get(), text.data(), text.size() - 1);
    EXPECT_STREQ(text.data(), "1: CA\n");
    const open_how how{.flags = O_RDONLY};
    EXPECT_TRUE(os::Descriptor(
        static_cast<int>(syscall(SYS_openat2, AT_FDCWD, type_file, &how, sizeof how))));
    EXPECT_EQ(syscall(SYS_openat, AT_FDCWD, type_file, O_WRONLY) < 0 ? errno : 0, EACCES);
    EXPECT_EQ(syscall(SYS_faccessat, AT_FDCWD, type_file, R_OK), 0);
    struct statx status {};
    ASSERT_EQ(syscall(SYS_statx, AT_FDCWD, "/dev/infiniband/uverbs0", 0, STATX_TYPE, &status), 0);
    EXPECT_TRUE(S_ISCHR(status.stx_mode));
    EXPECT_EQ(syscall(SYS_statx, 0, nullptr, 0, 0, nullptr) < 0 ? errno : 0, EFAULT);
}

TEST(RareCalls, NftwWalksThemUnderTheirOwnPaths) {
    static Kinds met;
    const auto note = [](const char* path, const struct stat* status, int, FTW* place) {
        EXPECT_EQ(path + place->base, std::filesystem::path(path).filename());
        met[path] = status->st_mode & S_IFMT;
        return 0;
    };
    EXPECT_EQ(nftw(node_folder, note, 4, FTW_PHYS), 0);
    EXPECT_EQ(met, kinds_of_nodes());
    const auto is_state = [](const char* path, const struct stat*, int) -> int {
        return path == std::string("/sys/class/infiniband/softhca0/ports/1/state");
    };
    EXPECT_EQ(ftw("/sys/class/infiniband/softhca0/ports", is_state, 4), 1);
}

TEST(RareCalls, FtsWalksThemUnderTheirOwnPaths) {
    for (const int options : {FTS_PHYSICAL, FTS_PHYSICAL | FTS_NOCHDIR}) {
        const std::array<const char*, 4> roots{node_folder, "/dev/null", class_folder};
        FTS* traversal = fts_open(const_cast<char* const*>(roots.data()), options, nullptr);
        ASSERT_NE(traversal, nullptr);
        Kinds met;
        while (const FTSENT* entry = fts_read(traversal)) {
            if (entry->fts_info == FTS_D) fts_children(traversal, 0);
            met[{entry->fts_path, entry->fts_pathlen}] = entry->fts_statp->st_mode & S_IFMT;
        }
        fts_close(traversal);
        Kinds expected = kinds_of_nodes();
        expected.insert({{"/dev/null", S_IFCHR},
                         {class_folder, S_IFDIR},
                         {"/sys/class/infiniband/softhca0", S_IFLNK}});
        EXPECT_EQ(met, expected);
    }
}

TEST(RareCalls, ScandiratSelectsTheNodesAsDevices) {
    dirent** entries = nullptr;
    const auto is_device = [](const dirent* entry) -> int { return entry->d_type == DT_CHR; };
    const os::Descriptor dev(open("/dev", O_PATH));
    const int count = scandirat(dev.get(), "infiniband", &entries, is_device, alphasort);
    ASSERT_GE(count, 0);
    std::vector<std::string> names;
    for (dirent* entry : std::span(entries, count)) {
        names.emplace_back(entry->d_name);
        std::free(entry);
    }
    std::free(static_cast<void*>(entries));
    EXPECT_THAT(names, ElementsAre("rdma_cm", "umad0", "uverbs0"));
}

TEST(RareCalls, ANodeIsADeviceFromWithinItsFolder) {
    const os::Descriptor folder(open(node_folder, O_RDONLY | O_DIRECTORY));
    struct stat status {};
    ASSERT_EQ(fstatat(folder.get(), "uverbs0", &status, 0), 0);
    EXPECT_TRUE(S_ISCHR(status.st_mode));
    const os::Descriptor node(openat(folder.get(), "uverbs0", O_RDWR));
    ASSERT_EQ(fstat(node.get(), &status), 0);
    EXPECT_TRUE(S_ISCHR(status.st_mode));
}

TEST(RareCalls, TheFoldersAboveListThem) {
    EXPECT_THAT(matches_of("/sys/class/infiniband*/*0"),
                ElementsAre("/sys/class/infiniband/softhca0", "/sys/class/infiniband_mad/umad0",
                            "/sys/class/infiniband_verbs/uverbs0"));
    EXPECT_THAT(matches_of("/dev/inf*/uv*"), ElementsAre("/dev/infiniband/uverbs0"));
    const std::vector<std::filesystem::path> listed(std::filesystem::directory_iterator("/dev"),
                                                    {});
    EXPECT_THAT(listed, Contains(node_folder).Times(1));
    EXPECT_THAT(listed, Contains("/dev/null"));
}

TEST(RareCalls, SeekdirGoesBackBeforeThem) {
    const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir("/dev"), closedir);
    ASSERT_NE(readdir(folder.get()), nullptr);
    const long place = telldir(folder.get());
    for (int round = 0; round < 2; ++round) {
        std::vector<std::string> names;
        while (const dirent* entry = readdir(folder.get())) names.emplace_back(entry->d_name);
        EXPECT_THAT(names, Contains("infiniband").Times(1));
        seekdir(folder.get(), place);
    }
}

TEST(RareCalls, AProbeWithNoPathFailsAsItWould) {
    for (const long path : {0, 1, -1}) {
        EXPECT_EQ(syscall(SYS_faccessat, AT_FDCWD, path, F_OK), -1);
        EXPECT_EQ(syscall(SYS_openat, AT_FDCWD, path, O_RDONLY), -1);
        EXPECT_EQ(errno, EFAULT);
    }
}

TEST(RareCalls, ReadingAnOrdinaryFileTakesNoOtherSystemCall) {
    if (is_sanitized) GTEST_SKIP() << "the sanitizer makes calls of its own";
    const pid_t child = fork();
    if (child == 0) {
        const int file = fcntl(open("/dev/zero", O_RDONLY), F_DUPFD, 100);
        char byte = 0;
        if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) < 0) _exit(77);
        syscall(SYS_exit, read(file, &byte, 1));
    }
    int status = -1;
    waitpid(child, &status, 0);
    if (WEXITSTATUS(status) == 77) GTEST_SKIP() << "there is a seccomp filter already";
    EXPECT_EQ(status, W_EXITCODE(1, 0));
}

TEST(RareCalls, PosixSpawnOpensThemForTheChild) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, type_file, O_RDONLY, 0);
    posix_spawn_file_actions_addchdir_np(&actions, class_folder);
    const std::array<const char*, 4> words{"sh", "-c", "test -e softhca0 && grep -q CA"};
    std::array<char*, 1> no_variables{};
    pid_t child = 0;
    ASSERT_EQ(posix_spawnp(&child, words[0], &actions, nullptr,
                           const_cast<char* const*>(words.data()), no_variables.data()),
              0);
    posix_spawn_file_actions_destroy(&actions);
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace softhca::tests
