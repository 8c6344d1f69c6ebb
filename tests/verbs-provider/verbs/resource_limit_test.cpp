// Under a resource limit a call works or fails. It causes no signal, and no endless wait.
#include <sys/mman.h>
#include <sys/resource.h>

#include <fstream>
#include <thread>

#include "tests/verbs-provider/verbs/target.hpp"

namespace softhca::tests {
namespace {

using ::testing::Contains;

/// Gives up within a second, but outlasts a busy machine.
constexpr QpOptions brisk{.timeout = 12};

/// Each new thread that posts wants a ring of its own.
void knock_from_new_threads(const Qp& qp) {
    for (int i = 0; i < 4; ++i) std::thread([&] { EXPECT_THAT(knock(qp), Succeeded()); }).join();
}

void use_up_address_space() {
    std::size_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    lower_limit(RLIMIT_AS, pages * getpagesize());
}

void expect_only_new_peers_to_fail(const std::function<void()>& reach_limit) {
    const Target target(reach_limit);
    Peer newcomer([&](const SideChannel& test) {
        const Device device;
        const Qp qp(device, brisk);
        test.meet();
        target.connect(qp);
        test.meet();
        test.meet();
        EXPECT_THAT(knock(qp), Completed(IBV_WC_RETRY_EXC_ERR));
    });
    const Device device;
    const Qp established(device, brisk);
    target.connect(established);
    ASSERT_THAT(knock(established), Succeeded());
    newcomer.meet();
    newcomer.meet();
    target.undergo();
    newcomer.meet();
    EXPECT_THAT(knock(established), Succeeded());
    EXPECT_EQ(newcomer.wait(), 0);
    knock_from_new_threads(established);
}

TEST_F(DescriptorLimit, OfATargetFailsOnlyNewPeers) {
    // A peer takes a socket, then a ring, and then the same again for the way back.
    for (const int spare : {0, 1, 2})
        expect_only_new_peers_to_fail([&] { use_up_descriptors(spare); });
}

TEST(AddressSpaceLimit, OfATargetFailsOnlyNewPeers) {
    if (is_sanitized) GTEST_SKIP() << "a sanitizer needs address space of its own";
    expect_only_new_peers_to_fail(use_up_address_space);
}

/// Posts one request more than fits, as one list, and expects the others to succeed.
void overfill_without_memory(const Qp& qp, ibv_wr_opcode opcode, ibv_sge local, Remote remote) {
    std::vector<ibv_send_wr> list(qp.options.capacity.max_send_wr + 1);
    for (ibv_send_wr& request : list) {
        request = {.next = &request + 1,
                   .sg_list = &local,
                   .num_sge = 1,
                   .opcode = opcode,
                   .send_flags = IBV_SEND_SIGNALED,
                   .wr = {.rdma = {remote.address, remote.key}}};
    }
    list.back().next = nullptr;
    const ExhaustedMemory exhausted;
    ibv_send_wr* bad = nullptr;
    ASSERT_EQ(ibv_post_send(qp.qp.get(), list.data(), &bad), ENOMEM);
    ASSERT_EQ(bad, &list.back());
    for (std::size_t i = 1; i < list.size(); ++i) ASSERT_EQ(qp.next().status, IBV_WC_SUCCESS);
}

TEST(MemoryLimit, LeavesTrafficOnAnEstablishedQpAlone) {
    if (is_sanitized) GTEST_SKIP() << "a sanitizer needs memory of its own";
    for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
        Peer program([&](const SideChannel&) {
            ExhaustedMemory::prepare();
            const Device device;
            const Pair pair(device);
            const Buffer local(device, 1 << 20), remote(device, 1 << 20);  // more than a ring holds
            ASSERT_THAT(knock(pair.a), Succeeded());
            overfill_without_memory(pair.a, opcode, local.all(), remote.remote());
        });
        EXPECT_EQ(program.wait(), 0);
    }
}

TEST(MemoryLimit, LetsARequestToNobodyTimeOut) {
    if (is_sanitized) GTEST_SKIP() << "a sanitizer needs memory of its own";
    Peer program([](const SideChannel&) {
        ExhaustedMemory::prepare();
        const Device device;
        const Qp qp(device, impatient);
        qp.connect({qp.address().gid, 0xabcdef});
        const ExhaustedMemory exhausted;
        EXPECT_EQ(knock(qp).status, IBV_WC_RETRY_EXC_ERR);
    });
    EXPECT_EQ(program.wait(), 0);
}

TEST(FileSizeLimit, OfATargetFailsOnlyNewPeers) {
    expect_only_new_peers_to_fail([] { lower_limit(RLIMIT_FSIZE, 0); });
}

TEST_F(DescriptorLimit, OfATargetCanBeLiftedAgain) {
    const Target target([is_limited = false]() mutable {
        std::exchange(is_limited, true) ? lower_limit(RLIMIT_NOFILE, 1024) : use_up_descriptors();
    });
    const Device device;
    const Qp early(device, brisk), late(device);
    target.connect(early);
    target.undergo();
    EXPECT_THAT(knock(early), Completed(IBV_WC_RETRY_EXC_ERR));
    target.undergo();
    target.connect(late);
    EXPECT_THAT(knock(late), Succeeded());
}

void expect_only_new_targets_to_fail(const std::function<void()>& reach_limit, const char* cure) {
    const Target known, unknown;
    const Device device;
    const Qp established(device, brisk);
    known.connect(established);
    ASSERT_THAT(knock(established), Succeeded());

    const Messages messages;
    rlimit descriptors{}, sizes{};
    getrlimit(RLIMIT_NOFILE, &descriptors);
    getrlimit(RLIMIT_FSIZE, &sizes);
    reach_limit();
    const Qp second(device, brisk), hopeless(device, brisk);
    known.connect(second);
    unknown.connect(hopeless);
    knock_from_new_threads(established);
    knock_from_new_threads(second);
    EXPECT_THAT(knock(hopeless), Completed(IBV_WC_RETRY_EXC_ERR));
    setrlimit(RLIMIT_NOFILE, &descriptors);
    setrlimit(RLIMIT_FSIZE, &sizes);
    EXPECT_THAT(messages.lines(), Contains(HasSubstr(cure)));
    EXPECT_THAT(messages.lines(), Not(Contains(HasSubstr("does not exist"))));
}

TEST_F(DescriptorLimit, OfASenderFailsOnlyNewPeers) {
    expect_only_new_targets_to_fail([] { use_up_descriptors(); }, "ulimit -n");
}

TEST(FileSizeLimit, OfASenderFailsOnlyNewPeers) {
    expect_only_new_targets_to_fail([] { lower_limit(RLIMIT_FSIZE, 200'000); }, "ulimit -f");
}

TEST(FileSizeLimit, FailsTheCallsThatNeedAFile) {
    Peer program([](const SideChannel&) {
        const Device device;
        const auto cq = device.create_cq(1);
        lower_limit(RLIMIT_FSIZE, 0);
        ibv_qp_init_attr wanted{.send_cq = cq.get(), .recv_cq = cq.get(), .qp_type = IBV_QPT_RC};
        EXPECT_EQ(error_of(ibv_create_qp(device.pd.get(), &wanted)), EFBIG);
        const char* counter = "/sys/class/infiniband/softhca0/ports/1/counters/port_xmit_data";
        EXPECT_EQ(open(counter, O_RDONLY) < 0 ? errno : 0, EFBIG);
        lower_limit(RLIMIT_FSIZE, 1 << 20);
        EXPECT_THAT(knock(Pair(device).a), Succeeded());
    });
    EXPECT_EQ(program.wait(), 0);
}

}  // namespace
}  // namespace softhca::tests
