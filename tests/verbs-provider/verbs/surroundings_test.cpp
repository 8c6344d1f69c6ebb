// An open device goes on working when the process loses its files, its main thread or its daemon.
#include "tests/verbs-provider/verbs/surroundings.hpp"

#include <arpa/inet.h>
#include <net/if.h>

#include <array>
#include <cstring>
#include <fstream>
#include <optional>

#include "tests/verbs-provider/verbs/target.hpp"

namespace softhca::tests {
namespace {

/// Makes one of everything anew, and sleeps on a message to itself.
void expect_new_objects_to_work(const Device& device) {
    const auto channel = own(ibv_create_comp_channel(device.context.get()));
    const Pair pair(device, {.channel = channel.get()});
    Buffer out(device, 1 << 20);
    const Buffer in(device, 1 << 20);
    out.fill();
    pair.b.receive({in.all()});
    must(ibv_req_notify_cq(pair.b.cq, 0), "ibv_req_notify_cq");
    pair.a.post({IBV_WR_SEND, {out.all()}});
    EXPECT_EQ(next_cq_event(channel.get()), pair.b.cq);
    EXPECT_THAT(pair.b.next(), Succeeded());
    EXPECT_THAT(pair.a.next(), Succeeded());
    EXPECT_TRUE(in.bytes == out.bytes);
}

void expect_to_reach(const Target& target, const Device& device) {
    const Qp qp(device);
    target.connect(qp);
    EXPECT_THAT(knock(qp), Succeeded());
}

class Chroot : public ::testing::Test {
protected:
    void SetUp() override {
        if (!may_change_root()) GTEST_SKIP() << "chroot takes root";
    }
};

TEST_F(Chroot, LeavesAnOpenDeviceAbleToMakeObjectsAndMeetPeers) {
    const Target target;
    Peer program([&](const SideChannel&) {
        const Device device;
        enter_empty_root();
        std::signal(SIGCHLD, [](int) { _exit(2); });
        expect_new_objects_to_work(device);
        expect_to_reach(target, device);
        EXPECT_EQ(waitpid(-1, nullptr, WNOHANG | __WALL), -1);
    });
    EXPECT_EQ(program.wait(), 0);
}

TEST_F(Chroot, OfAChildLeavesItTheDeviceThatItInherited) {
    const Target target;
    const Device device;
    Peer child([&](const SideChannel&) {
        enter_empty_root();
        expect_new_objects_to_work(device);
        expect_to_reach(target, device);
    });
    EXPECT_EQ(child.wait(), 0);
}

TEST(GidQueries, AgreeWithSysfsAndTakeNoDescriptor) {
    const Device device;
    const std::string port = "/sys/class/infiniband/softhca0/ports/1/";
    std::vector<ibv_gid_entry> listed;
    for (int index = 0; index < device.port().gid_tbl_len; ++index) {
        std::string gid, interface;
        std::ifstream(os::text(port, "gids/", index)) >> gid;
        if (!(std::ifstream(os::text(port, "gid_attrs/ndevs/", index)) >> interface)) continue;
        ibv_gid_entry& entry =
            listed.emplace_back(ibv_gid_entry{{},
                                              static_cast<std::uint32_t>(index),
                                              1,
                                              IBV_GID_TYPE_ROCE_V2,
                                              if_nametoindex(interface.c_str())});
        ASSERT_EQ(inet_pton(AF_INET6, gid.c_str(), &entry.gid), 1);
    }
    ASSERT_GE(listed.size(), 4U);

    Peer program([&](const SideChannel&) {
        if (may_use_up_descriptors()) use_up_descriptors();
        ibv_context* context = device.context.get();
        std::array<ibv_gid_entry, 16> table{};
        ASSERT_EQ(ibv_query_gid_table(context, table.data(), table.size(), 0), std::ssize(listed));
        EXPECT_EQ(std::memcmp(table.data(), listed.data(), listed.size() * sizeof table[0]), 0);
        EXPECT_EQ(ibv_query_gid_table(context, table.data(), 1, 0), -EINVAL);
        for (const ibv_gid_entry& expected : listed) {
            ASSERT_EQ(ibv_query_gid_ex(context, 1, expected.gid_index, table.data(), 0), 0);
            EXPECT_EQ(std::memcmp(table.data(), &expected, sizeof expected), 0);
        }
        EXPECT_EQ(ibv_query_gid_ex(context, 1, table.size(), table.data(), 0), EINVAL);
        EXPECT_EQ(ibv_query_gid_ex(context, 2, 0, table.data(), 0), EINVAL);
        EXPECT_EQ(ibv_query_gid_ex(context, 1, 0, table.data(), 1), EINVAL);
    });
    EXPECT_EQ(program.wait(), 0);
}

class MainThread : public ::testing::Test {
protected:
    void SetUp() override {
        if (is_sanitized) GTEST_SKIP() << "sanitizers need the main thread";
    }

    const Target target;
    std::optional<Device> device;
};

TEST_F(MainThread, MayEndBeforeTheDeviceIsOpened) {
    const auto work = [&] {
        expect_new_objects_to_work(device.emplace());
        expect_to_reach(target, *device);
        EXPECT_GT(hw_counter("tx_pkts"), 0U);
    };
    EXPECT_EQ(run_past_main_thread([] {}, work), 0);
}

TEST_F(MainThread, MayEndWithTheDeviceInUseAndTheProcessEndsWithItsLastThread) {
    std::optional<Pair> pair;
    const auto start = [&] { pair.emplace(device.emplace()); };
    const auto work = [&] {
        EXPECT_THAT(knock(pair->a), Succeeded());
        expect_new_objects_to_work(*device);
        expect_to_reach(target, *device);
    };
    EXPECT_EQ(run_past_main_thread(start, work), 0);
}

TEST_F(MainThread, MayLeaveTheDeviceToAnExitHandlerThatThenRunsToItsEnd) {
    static std::optional<Device> opened;
    const auto start = [] {
        const Qp starts_the_thread(opened.emplace());
        std::atexit([] { _exit(opened ? 1 : 7); });
        std::atexit([] {
            opened->pd.reset();
            opened->context.reset();
            opened.reset();
        });
    };
    EXPECT_EQ(run_past_main_thread(start, [] {}), W_EXITCODE(7, 0));
}

TEST(SilentDaemons, HoldUpNoTrafficAndNoTimer) {
    const Target target;
    const Device device;
    const auto channel = own(ibv_create_comp_channel(device.context.get()));
    const Qp connected(device), unanswered(device, {.channel = channel.get(), .timeout = 10});
    target.connect(connected);
    unanswered.connect({unanswered.address().gid, 0xabcdef});

    SilentDaemon daemon;
    daemon.await_callers(2);
    EXPECT_THAT(knock(connected), Succeeded());
    must(ibv_req_notify_cq(unanswered.cq, 0), "ibv_req_notify_cq");
    unanswered.post({});
    next_cq_event(channel.get());
    EXPECT_THAT(unanswered.next(), Completed(IBV_WC_RETRY_EXC_ERR));
    EXPECT_TRUE(daemon.is_awaited());
}

}  // namespace
}  // namespace softhca::tests
