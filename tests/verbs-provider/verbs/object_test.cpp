// The device and its objects: limits, registration, QP states and destruction.
#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>
#include <set>

#include "tests/verbs-provider/verbs/mapped_memory.hpp"
#include "tests/verbs-provider/verbs/target.hpp"

namespace softhca::tests {
namespace {

using Limits = VerbsTest;

TEST_F(Limits, TheOnlyPortIsActiveRoce) {
    ibv_port_attr port{};
    EXPECT_EQ(ibv_query_port(device.context.get(), 0, &port), EINVAL);
    EXPECT_EQ(ibv_query_port(device.context.get(), 2, &port), EINVAL);
    ASSERT_EQ(ibv_query_port(device.context.get(), 1, &port), 0);
    EXPECT_EQ(port.state, IBV_PORT_ACTIVE);
    EXPECT_EQ(port.link_layer, IBV_LINK_LAYER_ETHERNET);
    EXPECT_EQ(port.lid, 0);
    ibv_gid_entry entry{};
    ASSERT_EQ(ibv_query_gid_ex(device.context.get(), 1, 1, &entry, 0), 0);
    EXPECT_EQ(entry.gid_type, IBV_GID_TYPE_ROCE_V2);
}

TEST_F(Limits, QpCapacitiesReachTheAdvertisedMaximumAndNoFurther) {
    const auto depth = static_cast<std::uint32_t>(device.limits().max_qp_wr);
    const auto entries = static_cast<std::uint32_t>(device.limits().max_sge);
    const Pair pair(device, {.capacity = {depth, depth, entries, entries, 0}});
    const Buffer buffer(device, 2);
    for (unsigned i = 0; i < depth; ++i) pair.b.receive(std::vector(entries, buffer.part(1, 1)));
    pair.a.post({IBV_WR_SEND, std::vector(entries, buffer.part(0, 1))});
    EXPECT_EQ(pair.b.next().byte_len, entries);

    for (const ibv_qp_cap capacity :
         {ibv_qp_cap{depth + 1}, ibv_qp_cap{1, depth + 1}, ibv_qp_cap{1, 1, entries + 1},
          ibv_qp_cap{1, 1, 1, entries + 1}, ibv_qp_cap{1, 1, 1, 1, 1U << 20}}) {
        ibv_qp_init_attr shape{nullptr, pair.a.cq, pair.a.cq, nullptr, capacity, IBV_QPT_RC};
        EXPECT_EQ(error_of(ibv_create_qp(device.pd.get(), &shape)), EINVAL);
    }
}

TEST_F(Limits, ProbingForTheInlineLimitIsQuiet) {
    const auto cq = device.create_cq(1);
    ibv_qp_init_attr shape{nullptr, cq.get(), cq.get(), nullptr, {1, 1, 1, 1, 2048}, IBV_QPT_RC};
    const Messages messages;
    EXPECT_EQ(error_of(ibv_create_qp(device.pd.get(), &shape)), EINVAL);
    EXPECT_THAT(messages.lines(), IsEmpty());
}

TEST_F(Limits, CqSizeAndVectorAreChecked) {
    ibv_context* context = device.context.get();
    const int most = device.limits().max_cqe;
    EXPECT_GE(device.create_cq(most)->cqe, most);
    EXPECT_EQ(error_of(ibv_create_cq(context, most + 1, nullptr, nullptr, 0)), EINVAL);
    EXPECT_EQ(error_of(ibv_create_cq(context, 0, nullptr, nullptr, 0)), EINVAL);
    EXPECT_EQ(error_of(ibv_create_cq(context, 1, nullptr, nullptr, context->num_comp_vectors)),
              EINVAL);
}

TEST_F(Limits, AsManyCqsAsAdvertisedCanBeMadeAndNoMore) {
    std::vector<Handle<ibv_cq>> all(device.limits().max_cq);
    for (auto& cq : all) cq = device.create_cq(1);
    EXPECT_EQ(error_of(ibv_create_cq(device.context.get(), 1, nullptr, nullptr, 0)), ENOMEM);
}

TEST_F(Limits, QpNumbersAreDistinctAndOrdinary) {
    const auto cq = device.create_cq(1);
    std::vector<Qp> all;
    std::set<std::uint32_t> numbers;
    while (all.size() < 1000) {
        numbers.insert(all.emplace_back(device, QpOptions{.shared_cq = cq.get()}).qp->qp_num);
    }
    EXPECT_EQ(numbers.size(), all.size());
    EXPECT_GT(*numbers.begin(), 1);
    EXPECT_LT(*numbers.rbegin(), 0xffffff);
}

TEST_F(Limits, UnsupportedVerbsSaySoAndAreNotAdvertised) {
    ibv_pd* pd = device.pd.get();
    ibv_device_attr_ex limits{};
    ASSERT_EQ(ibv_query_device_ex(device.context.get(), nullptr, &limits), 0);
    ibv_srq_init_attr_ex tagged{.attr = {1, 1, 0},
                                .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD,
                                .srq_type = IBV_SRQT_TM,
                                .pd = pd};
    EXPECT_EQ(error_of(ibv_create_srq_ex(device.context.get(), &tagged)), EOPNOTSUPP);
    EXPECT_EQ(limits.tm_caps.max_num_tags, 0);
    EXPECT_EQ(error_of(ibv_reg_dmabuf_mr(pd, 0, 1, 0, 0, 0)), EOPNOTSUPP);
    EXPECT_EQ(limits.raw_packet_caps, 0);

    const auto cq = device.create_cq(1);
    ibv_qp_init_attr shape{.send_cq = cq.get(), .recv_cq = cq.get(), .qp_type = IBV_QPT_DRIVER};
    EXPECT_EQ(error_of(ibv_create_qp(pd, &shape)), EOPNOTSUPP);
}

class Registration : public VerbsTest {
protected:
    int try_register(void* start, std::size_t size, int access) {
        const Handle<ibv_mr> region(ibv_reg_mr(device.pd.get(), start, size, access));
        return error_of(region.get());
    }
};

TEST_F(Registration, NeedsEveryPageMappedWithTheRightsAskedFor) {
    const std::size_t page = getpagesize();
    for (const std::size_t size : {3 * page, 4096 * page}) {
        for (const std::size_t spoilt : {std::size_t{0}, page, size - page}) {
            SCOPED_TRACE(::testing::Message() << "at " << spoilt << " of " << size);
            auto* start = static_cast<char*>(
                mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
            EXPECT_EQ(try_register(start, size, full_access), 0);
            mprotect(start + spoilt, page, PROT_READ);
            EXPECT_EQ(try_register(start, size, IBV_ACCESS_REMOTE_READ), 0);
            EXPECT_EQ(try_register(start, size, IBV_ACCESS_LOCAL_WRITE), EFAULT);
            mprotect(start + spoilt, page, PROT_NONE);
            EXPECT_EQ(try_register(start, size, 0), EFAULT);
            munmap(start + page, page);
            mprotect(start, page, PROT_READ);
            mprotect(start + size - page, page, PROT_READ);
            EXPECT_EQ(try_register(start, size, 0), EFAULT);
            munmap(start + 2 * page, size - 2 * page);
            munmap(start, page);
        }
    }
    EXPECT_EQ(try_register(nullptr, 1, 0), EFAULT);
}

TEST_F(Registration, NeedsAllOfAMappedFile) {
    const std::size_t size = 4 << 20;
    const os::Descriptor file = memory_file(size / 2);
    EXPECT_EQ(try_register(map_file(file, size).data(), size, 0), EFAULT);
}

TEST_F(Registration, OfALargeRangeNeedsNoDescriptorAndMakesFewPagesResident) {
    if (!may_use_up_descriptors()) GTEST_SKIP() << "UBSan needs descriptors of its own";
    const Memory memory = map_private(256 << 20);
    madvise(memory.data(), memory.size(), MADV_NOHUGEPAGE);
    const std::size_t before = resident_bytes();
    without_descriptors(
        [&] { EXPECT_EQ(try_register(memory.data(), memory.size(), full_access), 0); });
    EXPECT_LT(resident_bytes(), before + memory.size() / 8);
}

TEST_F(Registration, IsRefusedWhereLinuxRefusesItOnEveryAdapter) {
    std::uint8_t* page = map_private(page_bytes).data();
    EXPECT_EQ(error_of(ibv_reg_mr_iova(device.pd.get(), page + 64, 64, 0, 0)), EINVAL);
    own(ibv_reg_mr_iova(device.pd.get(), page + 64, 64, 64, 0));
    EXPECT_EQ(try_register(page, 0, 0), EINVAL);
    EXPECT_EQ(try_register(nullptr, 0, 0), EINVAL);
    EXPECT_EQ(try_register(page + 64, 0, 0), 0);  // the core counts a page for it
    EXPECT_EQ(try_register(page, 64, 1 << 15), EINVAL);
    mprotect(page, page_bytes, PROT_READ);
    EXPECT_EQ(try_register(page, 64, IBV_ACCESS_MW_BIND), EFAULT);
}

TEST_F(Registration, RemoteChangesNeedLocalWrite) {
    std::uint64_t word = 0;
    EXPECT_EQ(try_register(&word, sizeof word, IBV_ACCESS_REMOTE_WRITE), EINVAL);
    EXPECT_EQ(try_register(&word, sizeof word, IBV_ACCESS_REMOTE_ATOMIC), EINVAL);
}

class QpState : public VerbsTest {
protected:
    void expect_refusal(const Transition& change, const std::string& cause) {
        const ibv_qp_state before = qp.state();
        const Messages messages;
        EXPECT_EQ(qp.try_modify(change), EINVAL);
        EXPECT_THAT(messages.lines(), ElementsAre(HasSubstr(cause)));
        EXPECT_EQ(qp.state(), before);
    }

    Qp qp{device};
    Qp other{device};
};

TEST_F(QpState, CannotBeSkipped) {
    expect_refusal(qp.transition(IBV_QPS_RTR, other.address()), "no such transition from RESET");
    expect_refusal(qp.transition(IBV_QPS_ERR), "no such transition from RESET");
    qp.enter(IBV_QPS_INIT);
    expect_refusal(qp.transition(IBV_QPS_RTS), "no such transition from INIT");
}

TEST_F(QpState, MissingSurplusAndBadAttributesAreNamed) {
    Transition change = qp.transition(IBV_QPS_INIT);
    expect_refusal({change.attributes, change.mask & ~IBV_QP_PORT}, "lacks IBV_QP_PORT");
    expect_refusal({change.attributes, change.mask | IBV_QP_QKEY}, "must not have IBV_QP_QKEY");
    change.attributes.port_num = 2;
    expect_refusal(change, "port_num is 2");
    EXPECT_EQ(qp.query().qp_access_flags, 0);
}

TEST_F(QpState, ForgottenGidIsNamedWithItsCure) {
    qp.enter(IBV_QPS_INIT);
    Transition change = qp.transition(IBV_QPS_RTR, {.qpn = other.qp->qp_num});
    expect_refusal(change, "needs the peer's GID (try -g 1)");
    change.attributes.ah_attr.is_global = 0;
    expect_refusal(change, "cannot enter RTR: RoCE needs ah_attr.is_global = 1 and a GID");
}

TEST_F(QpState, QueryGivesBackWhatWasSet) {
    qp.connect(other.address());
    const ibv_qp_attr attributes = qp.query();
    EXPECT_EQ(attributes.qp_state, IBV_QPS_RTS);
    EXPECT_EQ(attributes.dest_qp_num, other.qp->qp_num);
    EXPECT_EQ(attributes.path_mtu, qp.options.mtu);
    EXPECT_EQ(attributes.timeout, qp.options.timeout);
    EXPECT_EQ(attributes.sq_psn, qp.transition(IBV_QPS_RTS).attributes.sq_psn);
}

TEST_F(QpState, RtrRespondsAndAnnouncesItsFirstPacketButHoldsSendsBack) {
    other.connect(qp.address());
    other.receive({}, 5);
    qp.enter(IBV_QPS_INIT);
    qp.enter(IBV_QPS_RTR, other.address());
    qp.post({});
    for (int i = 0; i < 2; ++i) EXPECT_THAT(other.perform({IBV_WR_RDMA_READ}), Succeeded());
    EXPECT_EQ(next_async_event(device).event_type, IBV_EVENT_COMM_EST);
    EXPECT_FALSE(is_readable(device.context->async_fd));
    qp.enter(IBV_QPS_RTS);
    EXPECT_THAT(other.next(), Succeeded(5));
}

TEST_F(QpState, ErrFlushesQueuedAndLaterWorkInOrderWithoutAnEvent) {
    qp.connect(other.address());
    qp.post({.id = 1, .flags = 0});
    qp.post({.id = 2});
    qp.enter(IBV_QPS_ERR);
    qp.receive({}, 3);
    qp.post({.id = 4});
    for (int id = 1; id <= 4; ++id) EXPECT_THAT(qp.next(), Completed(IBV_WC_WR_FLUSH_ERR, id));
    EXPECT_FALSE(is_readable(device.context->async_fd));
}

TEST_F(QpState, ResetDiscardsWorkAndCompletionsAndStartsAfresh) {
    qp.enter(IBV_QPS_INIT);
    qp.receive({}, 1);
    qp.enter(IBV_QPS_ERR);
    qp.enter(IBV_QPS_RESET);
    EXPECT_THAT(completions_in(qp.cq), IsEmpty());
    qp.connect(other.address());
    other.connect(qp.address());
    qp.receive({}, 2);
    other.post({});
    EXPECT_THAT(qp.next(), Succeeded(2));
}

using Destruction = VerbsTest;

TEST_F(Destruction, OfAnObjectInUseGivesEbusyAndLeavesItUsable) {
    const auto channel = own(ibv_create_comp_channel(device.context.get()));
    {
        const Buffer buffer(device, 8);
        EXPECT_EQ(ibv_dealloc_pd(device.pd.get()), EBUSY);
    }
    const Pair pair(device, {.channel = channel.get()});
    EXPECT_EQ(ibv_dealloc_pd(device.pd.get()), EBUSY);
    EXPECT_EQ(ibv_destroy_cq(pair.a.cq), EBUSY);
    EXPECT_EQ(ibv_destroy_comp_channel(channel.get()), EBUSY);
    ASSERT_EQ(ibv_req_notify_cq(pair.a.cq, 0), 0);
    EXPECT_THAT(pair.a.perform({IBV_WR_RDMA_WRITE}), Succeeded());
    EXPECT_EQ(next_cq_event(channel.get()), pair.a.cq);
}

TEST_F(Destruction, UnderAnUnknownHandleChangesNothing) {
    device.pd->handle ^= 0xbad;
    EXPECT_EQ(ibv_dealloc_pd(device.pd.get()), ENOENT);
    device.pd->handle ^= 0xbad;
}

TEST_F(Destruction, OfAQpUnderTrafficLeavesNoCompletion) {
    const Buffer buffer(device, 2 << 20);
    Pair pair(device, impatient);
    for (int i = 0; i < 32; ++i) {
        pair.a.post({IBV_WR_RDMA_READ, {buffer.part(0, 1 << 20)}, buffer.remote(1 << 20)});
    }
    pair.a.next();
    pair.a.qp.reset();
    EXPECT_THAT(completions_in(pair.a.cq), IsEmpty());
}

TEST_F(Destruction, OfAContextFreesWhatIsLeftOnIt) {
    const auto descriptors = [] {
        return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
    };
    const Qp survivor(device, impatient);
    const auto before = descriptors();
    Device careless;
    Qp left(careless);
    Buffer buffer(careless, 8);
    left.connect(survivor.address());
    survivor.connect(left.address());
    const std::tuple forgotten(left.qp.release(), left.own_cq.release(), buffer.mr.release(),
                               careless.pd.release());
    careless.context.reset();
    EXPECT_EQ(descriptors(), before);
    EXPECT_THAT(survivor.perform({IBV_WR_RDMA_WRITE}), Completed(IBV_WC_RETRY_EXC_ERR));
}

}  // namespace
}  // namespace softhca::tests
