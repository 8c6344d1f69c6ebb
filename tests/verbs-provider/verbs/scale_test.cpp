// What the device advertises is real.
#include <unistd.h>

#include <fstream>

#include "tests/verbs-provider/verbs/mapped_memory.hpp"

namespace softhca::tests {
namespace {

/// Sanitizers multiply time and memory, so under them the tests stop short of the limit.
constexpr std::size_t scaled(std::size_t limit) {
    return is_sanitized ? limit / 64 : limit;
}

class Scale : public VerbsTest {
protected:
    const ibv_device_attr limits = device.limits();
    const std::uint32_t depth = limits.max_qp_wr;
    const std::uint32_t entries = limits.max_sge;
};

TEST_F(Scale, AllQpsExistAtOnce) {
    ASSERT_GE(limits.max_qp, 65536);
    const auto cq = device.create_cq(4);
    ibv_qp_init_attr shape{nullptr, cq.get(), cq.get(), nullptr, {1, 1, 1, 1, 0}, IBV_QPT_RC};
    const Qp oldest(device);
    std::vector<Handle<ibv_qp>> others(scaled(limits.max_qp) - 2);
    for (auto& qp : others) qp = own(ibv_create_qp(device.pd.get(), &shape));
    const Qp newest(device);
    if (!is_sanitized) {
        EXPECT_EQ(error_of(ibv_create_qp(device.pd.get(), &shape)), ENOMEM);
    }
    oldest.connect(newest.address());
    newest.connect(oldest.address());
    EXPECT_THAT(newest.perform({IBV_WR_RDMA_WRITE}), Succeeded());
    others.pop_back();
    own(ibv_create_qp(device.pd.get(), &shape));
}

TEST_F(Scale, AllRegionsExistAtOnce) {
    ASSERT_GE(limits.max_mr, 1'000'000);
    Buffer oldest(device, 8);
    oldest.fill();
    std::uint64_t word = 0;
    std::vector<Handle<ibv_mr>> others(scaled(limits.max_mr) - 2);
    for (auto& mr : others) mr = own(ibv_reg_mr(device.pd.get(), &word, sizeof word, 0));
    const Buffer newest(device, 8);
    if (!is_sanitized) {
        EXPECT_EQ(error_of(ibv_reg_mr(device.pd.get(), &word, sizeof word, 0)), ENOMEM);
    }
    Pair(device).a.perform({IBV_WR_RDMA_WRITE, {oldest.all()}, newest.remote()});
    EXPECT_EQ(newest.bytes, oldest.bytes);
}

TEST_F(Scale, AllGroupsCanBeJoinedAtOnce) {
    const Qp qp(device, {.type = IBV_QPT_UD});
    const auto change = [&](auto* verb, int number) {
        ibv_gid group{.raw = {0xff, 0x0e}};
        group.global.interface_id = number;
        return verb(qp.qp.get(), &group, 0);
    };
    const int most = static_cast<int>(scaled(limits.max_mcast_grp));
    for (int i = 0; i < most; ++i) ASSERT_EQ(change(ibv_attach_mcast, i), 0);
    if (!is_sanitized) {
        EXPECT_EQ(change(ibv_attach_mcast, most), ENOMEM);
    }
    for (int i = 0; i < most; ++i) ASSERT_EQ(change(ibv_detach_mcast, i), 0);
}

TEST_F(Scale, QueuesHoldTheirFullDepth) {
    ASSERT_GE(depth, 32768);
    const auto srq = create_srq(device.pd.get(), depth);
    const Pair pair(device, {.capacity = {depth, depth, 1, 1, 0}},
                    {.cq_entries = limits.max_qp_wr, .srq = srq.get()});
    pair.a.enter(IBV_QPS_SQD);
    for (std::uint32_t id = 1; id <= depth; ++id) {
        pair.a.receive();
        pair.a.post({.id = id, .flags = id == depth ? unsigned{IBV_SEND_SIGNALED} : 0});
        must(try_receive(srq.get(), {}, id), "ibv_post_srq_recv");
    }
    EXPECT_EQ(pair.a.try_receive(), ENOMEM);
    EXPECT_EQ(pair.a.try_post({}), ENOMEM);
    EXPECT_EQ(try_receive(srq.get()), ENOMEM);
    ASSERT_EQ(pair.a.try_modify({{IBV_QPS_RTS}, IBV_QP_STATE}), 0);
    EXPECT_THAT(pair.a.next(), Succeeded(depth));
    for (std::uint32_t id = 1; id <= depth; ++id) ASSERT_EQ(pair.b.next().wr_id, id);

    for (const ibv_srq_attr excess : {ibv_srq_attr{depth + 1, 1}, ibv_srq_attr{1, entries + 1}}) {
        ibv_srq_init_attr shape{.attr = excess};
        EXPECT_EQ(error_of(ibv_create_srq(device.pd.get(), &shape)), EINVAL);
    }
}

TEST_F(Scale, LargestCqHoldsAllItsEntries) {
    ASSERT_GE(limits.max_cqe, 4'000'000);
    const std::size_t size = scaled(limits.max_cqe);
    constexpr std::uint32_t batch = 1024;
    const Qp qp(device, {.capacity = {0, batch}, .cq_entries = static_cast<int>(size)});
    qp.enter(IBV_QPS_INIT);
    qp.enter(IBV_QPS_ERR);
    std::vector<ibv_recv_wr> list(batch);
    for (std::size_t i = 1; i < batch; ++i) list[i - 1].next = &list[i];
    for (std::size_t posted = 0; posted < size; posted += batch) {
        list.back().wr_id = posted;
        ibv_recv_wr* bad = nullptr;
        ASSERT_EQ(ibv_post_recv(qp.qp.get(), list.data(), &bad), 0);
    }
    EXPECT_FALSE(is_readable(device.context->async_fd));
    qp.receive();
    EXPECT_EQ(next_async_event(device).event_type, IBV_EVENT_CQ_ERR);

    std::vector<ibv_wc> completions(batch);
    for (std::size_t polled = 0; polled < size; polled += batch) {
        ASSERT_EQ(ibv_poll_cq(qp.cq, batch, completions.data()), batch);
        ASSERT_EQ(completions.back().wr_id, polled);
    }
}

TEST_F(Scale, ReadScattersOverThirtyEntries) {
    ASSERT_GE(limits.max_sge_rd, 30);
    const Pair pair(device, {.capacity = {1, 1, entries, 1, 0}});
    Buffer source(device, entries), target(device, entries);
    source.fill();
    std::vector<ibv_sge> backwards;
    for (std::size_t i = entries; i-- > 0;) backwards.push_back(target.part(i, 1));
    EXPECT_THAT(pair.a.perform({IBV_WR_RDMA_READ, backwards, source.remote()}), Succeeded());
    EXPECT_EQ(target.bytes, Data(source.bytes.rbegin(), source.bytes.rend()));
    backwards.push_back(target.all());
    EXPECT_EQ(pair.a.try_post({IBV_WR_RDMA_READ, backwards, source.remote()}), EINVAL);
}

TEST_F(Scale, AKibibyteGoesInline) {
    const Pair pair(device, {.capacity = {1, 1, 1, 1, 1024}, .mtu = IBV_MTU_256});
    Buffer source(device, 1025), target(device, 1024);
    source.fill();
    Request write{.opcode = IBV_WR_RDMA_WRITE,
                  .local = {source.all()},
                  .remote = target.remote(),
                  .flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE};
    EXPECT_EQ(pair.a.try_post(write), EINVAL);
    write.local[0].length = 1024;
    EXPECT_THAT(pair.a.perform(write), Succeeded());
    EXPECT_EQ(target.bytes, Data(source.bytes.begin(), source.bytes.end() - 1));
    ibv_qp_init_attr shape{nullptr, pair.a.cq, pair.a.cq, nullptr, {1, 1, 1, 1, 1025}, IBV_QPT_RC};
    EXPECT_EQ(error_of(ibv_create_qp(device.pd.get(), &shape)), EINVAL);
}

TEST_F(Scale, AGibibyteGoesInOneMessage) {
    ibv_port_attr port{};
    ASSERT_EQ(ibv_query_port(device.context.get(), 1, &port), 0);
    ASSERT_EQ(port.max_msg_sz, 1U << 30);
    const auto size = static_cast<std::uint32_t>(scaled(port.max_msg_sz));
    const auto null = own(ibv_alloc_null_mr(device.pd.get()));
    const ibv_sge bulk{0, size - 8, null->lkey};
    Buffer sent_end(device, 8), received_end(device, 8);
    sent_end.fill();
    const Pair pair(device, {.mtu = IBV_MTU_4096});
    pair.b.receive({bulk, received_end.all()});
    EXPECT_THAT(pair.a.perform({IBV_WR_SEND, {bulk, sent_end.all()}}), Succeeded());
    EXPECT_EQ(pair.b.next().byte_len, size);
    EXPECT_EQ(received_end.bytes, sent_end.bytes);
    EXPECT_THAT(pair.a.perform({IBV_WR_SEND, {{0, port.max_msg_sz + 1, null->lkey}}}),
                Completed(IBV_WC_LOC_LEN_ERR));
}

TEST_F(Scale, OneRegionOnDemandCoversTheAddressSpace) {
    ibv_pd* pd = device.pd.get();
    constexpr int on_demand = full_access | IBV_ACCESS_ON_DEMAND;
    const auto all = own(ibv_reg_mr(pd, nullptr, limits.max_mr_size, on_demand));
    std::uint64_t on_stack = 42;
    const auto on_heap = std::make_unique<std::uint64_t>();
    const ibv_sge source{reinterpret_cast<std::uintptr_t>(&on_stack), 8, all->lkey};
    const Remote target{reinterpret_cast<std::uintptr_t>(on_heap.get()), all->rkey};
    const Pair pair(device);
    EXPECT_THAT(pair.a.perform({IBV_WR_RDMA_WRITE, {source}, target}), Succeeded());
    EXPECT_EQ(*on_heap, 42);
    EXPECT_THAT(pair.a.perform({IBV_WR_RDMA_WRITE, {source}, {~std::uint64_t{15}, all->rkey}}),
                Completed(IBV_WC_REM_ACCESS_ERR));
    EXPECT_EQ(error_of(ibv_reg_mr(pd, &on_stack, limits.max_mr_size, on_demand)), EINVAL);
}

TEST_F(Scale, OrdinaryRegionMayBeLargerThanMemory) {
    const SparseBuffer huge(device, scaled(std::size_t{128} << 30), full_access);
    Buffer source(device, 8);
    source.fill();
    Pair(device).a.perform({IBV_WR_RDMA_WRITE, {source.all()}, huge.remote(huge.size - 8)});
    EXPECT_EQ(Data(huge.bytes + huge.size - 8, huge.bytes + huge.size), source.bytes);
}

TEST_F(Scale, DeepQueuesTakeMemoryOnlyAsTheyFill) {
    if (is_sanitized) GTEST_SKIP() << "sanitizers touch what is allocated";
    const std::size_t before = resident_bytes();
    const auto srq = create_srq(device.pd.get(), depth);
    const Pair pair(
        device, {.capacity = {depth, depth, entries, entries, 1024}, .cq_entries = limits.max_cqe});
    for (std::uint32_t i = 0; i < depth; ++i) {
        ASSERT_EQ(pair.a.perform({IBV_WR_RDMA_WRITE}).status, IBV_WC_SUCCESS);
    }
    // The smallest of the QPs' queues would take 15 MiB. Huge pages may account for a few.
    EXPECT_LT(resident_bytes(), before + (14 << 20));
}

using Refusals = VerbsTest;

TEST_F(Refusals, OfOptionalVerbsGiveEopnotsupp) {
    ibv_context* context = device.context.get();
    const Pair pair(device);
    ibv_qp* qp = pair.a.qp.get();
    ibv_modify_cq_attr moderation{IBV_CQ_ATTR_MODERATE, {1, 1}};
    EXPECT_EQ(ibv_modify_cq(pair.a.cq, &moderation), EOPNOTSUPP);
    ibv_qp_rate_limit_attr rate{};
    EXPECT_EQ(ibv_modify_qp_rate_limit(qp, &rate), EOPNOTSUPP);
    ibv_ece options{};
    EXPECT_EQ(ibv_query_ece(qp, &options), EOPNOTSUPP);
    EXPECT_EQ(pair.a.try_modify({{.path_mig_state = IBV_MIG_ARMED}, IBV_QP_PATH_MIG_STATE}),
              EOPNOTSUPP);
    ibv_qp_open_attr shared{};
    EXPECT_EQ(error_of(ibv_open_qp(context, &shared)), EOPNOTSUPP);
    ibv_flow_attr flow{};
    EXPECT_EQ(error_of(ibv_create_flow(qp, &flow)), EOPNOTSUPP);
    ibv_wq_init_attr queue{};
    EXPECT_EQ(error_of(ibv_create_wq(context, &queue)), EOPNOTSUPP);
    ibv_counters_init_attr counters{};
    EXPECT_EQ(error_of(ibv_create_counters(context, &counters)), EOPNOTSUPP);
    EXPECT_EQ(error_of(ibv_import_pd(context, device.pd->handle)), EOPNOTSUPP);
    EXPECT_EQ(ibv_get_device_index(context->device), -1);
}

TEST_F(Refusals, OfAnotherContextsObjectsGiveEnoent) {
    const Device other;
    const auto cq = device.create_cq(1), foreign_cq = other.create_cq(1);
    const auto foreign_srq = create_srq(other.pd.get());
    for (ibv_qp_init_attr shape :
         {ibv_qp_init_attr{nullptr, cq.get(), foreign_cq.get(), nullptr, {}, IBV_QPT_RC},
          ibv_qp_init_attr{nullptr, cq.get(), cq.get(), foreign_srq.get(), {}, IBV_QPT_RC}}) {
        EXPECT_EQ(error_of(ibv_create_qp(device.pd.get(), &shape)), ENOENT);
    }
}

TEST(Port, HasTheDefaultPkeyTheMtuAskedForAndEmptyGidSlots) {
    if (rerun_with({"--address", "127.0.0.2", "--mtu", "1024"})) return;
    const Device device;
    ibv_context* context = device.context.get();
    __be16 pkey = 0;
    ASSERT_EQ(ibv_query_pkey(context, 1, 0, &pkey), 0);
    EXPECT_EQ(pkey, 0xffff);
    ibv_port_attr port{};
    ASSERT_EQ(ibv_query_port(context, 1, &port), 0);
    EXPECT_EQ(port.active_mtu, IBV_MTU_1024);
    const Qp qp(device, {.mtu = IBV_MTU_2048});
    qp.enter(IBV_QPS_INIT);
    EXPECT_EQ(qp.try_modify(qp.transition(IBV_QPS_RTR, qp.address())), EINVAL);

    ibv_gid_entry entry{};
    EXPECT_EQ(ibv_query_gid_ex(context, 1, port.gid_tbl_len - 1, &entry, 0), ENODATA);
    ASSERT_EQ(ibv_query_gid_ex(context, 1, 1, &entry, 0), 0);
    EXPECT_THAT(entry.gid.raw, ElementsAre(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 255, 255, 127, 0, 0, 2));
}

}  // namespace
}  // namespace softhca::tests
