#include <fcntl.h>
#include <glob.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_cm.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <memory>
#include <string>

#include "os/descriptor.hpp"

namespace softhca::tests {
namespace {

namespace fs = std::filesystem;

std::string first_line(const fs::path& file) {
    std::string line;
    std::getline(std::ifstream(file), line);
    return line;
}

int error_of(long result) {
    return result < 0 ? errno : 0;
}

os::Descriptor open_uverbs() {
    return os::Descriptor(open("/dev/infiniband/uverbs0", O_RDWR));
}

void expect_idle_channel(int descriptor) {
    pollfd waiting{.fd = descriptor, .events = POLLIN};
    EXPECT_EQ(poll(&waiting, 1, 0), 0);
    EXPECT_EQ(fcntl(descriptor, F_GETFD), FD_CLOEXEC);
}

TEST(Sysfs, IsThereForTheStandardLibrary) {
    const fs::path device = *fs::directory_iterator("/sys/class/infiniband");
    EXPECT_EQ(device, "/sys/class/infiniband/softhca0");
    EXPECT_EQ(first_line(device / "ports/1/state"), "4: ACTIVE");
    EXPECT_THAT(fs::canonical(device).string(), testing::HasSubstr("/devices/platform/"));
    EXPECT_TRUE(fs::is_character_file("/dev/infiniband/uverbs0"));
}

TEST(Sysfs, IsThereForGlob) {
    glob_t found{};
    ASSERT_EQ(glob("/sys/class/infiniband/*/ports/*/state", 0, nullptr, &found), 0);
    EXPECT_STREQ(found.gl_pathv[0], "/sys/class/infiniband/softhca0/ports/1/state");
    globfree(&found);
}

TEST(Sysfs, CanBeWalkedOneComponentAtATime) {
    os::Descriptor place(open("/", O_PATH));
    for (const char* name : {"sys", "class", "infiniband", "softhca0", "ports", "1"}) {
        place = os::Descriptor(openat(place.get(), name, O_PATH | O_DIRECTORY));
        ASSERT_TRUE(place) << name;
    }
    EXPECT_EQ(faccessat(place.get(), "state", R_OK, 0), 0);
}

TEST(Sysfs, RefusesAPathThatIsTooLong) {
    const std::string path = "/sys/class/infiniband" + std::string(PATH_MAX, '/');
    EXPECT_EQ(error_of(access(path.c_str(), F_OK)), ENAMETOOLONG);
}

TEST(OtherFiles, AreLeftAloneAndSoIsErrno) {
    struct stat status {};
    errno = EDOM;
    EXPECT_EQ(stat("/dev/null", &status), 0);
    EXPECT_EQ(stat("/sys/class/infiniband", &status), 0);
    EXPECT_EQ(errno, EDOM);
    EXPECT_EQ(error_of(stat("/proc/sys/class/infiniband", &status)), ENOENT);

    std::array<int, 2> ends{};
    ASSERT_EQ(pipe(ends.data()), 0);
    const os::Descriptor reader(ends[0]);
    const os::Descriptor writer(ends[1]);
    EXPECT_EQ(error_of(write(reader.get(), "x", 1)), EBADF);
}

TEST(OtherFiles, AThreadCancelledInWriteUnwinds) {
    const auto cancel_then_write = [](void* witness) -> void* {
        const std::shared_ptr<void> on_unwind(witness,
                                              [](void* ran) { *static_cast<bool*>(ran) = true; });
        pthread_cancel(pthread_self());
        return reinterpret_cast<void*>(write(STDOUT_FILENO, "", 0));
    };
    bool unwound = false;
    pthread_t thread{};
    void* result = nullptr;
    ASSERT_EQ(pthread_create(&thread, nullptr, cancel_then_write, &unwound), 0);
    pthread_join(thread, &result);
    EXPECT_EQ(result, PTHREAD_CANCELED);
    EXPECT_TRUE(unwound);
}

TEST(UverbsNode, IsStillACharacterDeviceAfterDup) {
    const os::Descriptor copy(dup(open_uverbs().get()));
    struct stat status {};
    ASSERT_EQ(fstat(copy.get(), &status), 0);
    EXPECT_TRUE(S_ISCHR(status.st_mode));
    EXPECT_EQ(error_of(open("/dev/infiniband/uverbs1", O_RDWR)), ENOENT);
}

TEST(UverbsNode, MakesACompletionChannelForTheLibrary) {
    ibv_device** devices = ibv_get_device_list(nullptr);
    ASSERT_TRUE(devices && *devices);
    ibv_context* context = ibv_open_device(*devices);
    ibv_free_device_list(devices);
    ASSERT_NE(context, nullptr);
    ibv_comp_channel* channel = ibv_create_comp_channel(context);
    ASSERT_NE(channel, nullptr);
    expect_idle_channel(channel->fd);
    ibv_destroy_comp_channel(channel);
    ibv_close_device(context);
}

TEST(UverbsNode, MakesACompletionChannelOnAWrittenCommand) {
    ib_uverbs_create_comp_channel_resp response{};
    const struct {
        ib_uverbs_cmd_hdr header;
        ib_uverbs_create_comp_channel body;
    } command{{IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL, 4, 1},
              {reinterpret_cast<std::uintptr_t>(&response)}};
    ASSERT_EQ(write(open_uverbs().get(), &command, sizeof command), ssize_t{sizeof command});
    expect_idle_channel(os::Descriptor(response.fd).get());
}

TEST(UverbsNode, RefusesOtherAndMalformedCommands) {
    const os::Descriptor node = open_uverbs();
    const ib_uverbs_cmd_hdr other{.command = IB_USER_VERBS_CMD_ALLOC_PD};
    EXPECT_EQ(error_of(write(node.get(), &other, sizeof other)), EOPNOTSUPP);
    const ib_uverbs_cmd_hdr bodiless{.command = IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL};
    EXPECT_EQ(error_of(write(node.get(), &bodiless, sizeof bodiless)), EINVAL);
    ib_uverbs_ioctl_hdr truncated{.length = sizeof truncated, .num_attrs = 3};
    EXPECT_EQ(error_of(ioctl(node.get(), RDMA_VERBS_IOCTL, &truncated)), EINVAL);
}

/// Writes a command to an event channel, and returns its response.
template <typename Response, typename Body>
Response ask(const os::Descriptor& channel, std::uint32_t number, Body body) {
    Response response{};
    body.response = reinterpret_cast<std::uintptr_t>(&response);
    const struct {
        rdma_ucm_cmd_hdr header;
        Body body;
    } command{{number, sizeof body, sizeof response}, body};
    EXPECT_EQ(error_of(write(channel.get(), &command, sizeof command)), 0);
    return response;
}

TEST(RdmaCmNode, GivesNoDeviceIndexSoThatRelease39MatchesByGuid) {
    const os::Descriptor channel(open("/dev/infiniband/rdma_cm", O_RDWR));
    const auto created = ask<rdma_ucm_create_id_resp>(channel, RDMA_USER_CM_CMD_CREATE_ID,
                                                      rdma_ucm_create_id{.ps = RDMA_PS_TCP});
    const auto route = ask<rdma_ucm_query_route_resp>(channel, RDMA_USER_CM_CMD_QUERY_ROUTE,
                                                      rdma_ucm_query{.id = created.id});
    EXPECT_EQ(route.ibdev_index, UINT32_MAX);
}

}  // namespace
}  // namespace softhca::tests
