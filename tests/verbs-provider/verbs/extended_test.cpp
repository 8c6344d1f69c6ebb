// Parent domains, and the extended ways to post and poll.
#include <array>
#include <chrono>
#include <cstdlib>
#include <set>

#include "tests/verbs-provider/verbs/xrc.hpp"

namespace softhca::tests {
namespace {

class ParentDomain : public VerbsTest {
protected:
    using Blocks = std::set<void*>;

    static void* allocate(ibv_pd*, void* blocks, std::size_t size, std::size_t, std::uint64_t) {
        return *static_cast<Blocks*>(blocks)->insert(std::calloc(1, size)).first;
    }
    static void release(ibv_pd*, void* blocks, void* block, std::uint64_t) {
        EXPECT_EQ(static_cast<Blocks*>(blocks)->erase(block), 1);
        std::free(block);
    }

    ibv_pd* create() { return ibv_alloc_parent_domain(device.context.get(), &wanted); }

    Blocks blocks;
    ibv_parent_domain_init_attr wanted{.pd = device.pd.get(),
                                       .comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS |
                                                    IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
                                       .alloc = allocate,
                                       .free = release,
                                       .pd_context = &blocks};
};

TEST_F(ParentDomain, SharesTheKeysOfItsPdAndLendsMemoryToQueues) {
    const auto parent = own(create());
    {
        const Pair pair(device, {.pd = parent.get()});
        EXPECT_FALSE(blocks.empty());
        const Buffer source(device, 8), target(parent.get(), 8);
        EXPECT_THAT(pair.a.perform({IBV_WR_RDMA_WRITE, {source.all()}, target.remote()}),
                    Succeeded());
        EXPECT_EQ(ibv_dealloc_pd(parent.get()), EBUSY);
    }
    EXPECT_THAT(blocks, IsEmpty());
}

TEST_F(ParentDomain, KeepsItsPdAndThreadDomain) {
    ibv_td_init_attr plain{};
    const auto threads = own(ibv_alloc_td(device.context.get(), &plain));
    wanted.td = threads.get();
    const auto parent = own(create());
    EXPECT_EQ(ibv_dealloc_td(threads.get()), EBUSY);
    EXPECT_EQ(ibv_dealloc_pd(device.pd.get()), EBUSY);
    wanted.pd = nullptr;
    EXPECT_EQ(error_of(create()), EINVAL);
}

TEST_F(ParentDomain, AllocatorMayDeclineOrFail) {
    wanted.alloc = [](auto...) { return IBV_ALLOCATOR_USE_DEFAULT; };
    const auto declining = own(create());
    EXPECT_EQ(try_receive(create_srq(declining.get()).get()), 0);
    wanted.alloc = [](auto...) -> void* { return nullptr; };
    const auto failing = own(create());
    ibv_srq_init_attr shape{.attr = {1, 1, 0}};
    EXPECT_EQ(error_of(ibv_create_srq(failing.get(), &shape)), ENOMEM);
}

TEST_F(ParentDomain, ClosingItsContextFreesObjectsOfEveryKind) {
    Device careless;
    wanted.pd = careless.pd.get();
    ibv_pd* parent = ibv_alloc_parent_domain(careless.context.get(), &wanted);
    ibv_xrcd* domain = open_xrcd(careless);
    XrcTarget target(careless, domain);
    Qp receiver(careless, {.type = IBV_QPT_XRC_RECV, .xrcd = domain});
    Qp member(careless, {.type = IBV_QPT_UD, .srq = create_srq(parent).release()});
    const ibv_gid group{.raw = {0xff, 0x0e}};
    ASSERT_EQ(ibv_attach_mcast(member.qp.get(), &group, 0), 0);

    ibv_alloc_dm_attr size{.length = 64};
    ibv_mr* region = ibv_reg_dm_mr(parent, ibv_alloc_dm(careless.context.get(), &size), 0, 64,
                                   IBV_ACCESS_ZERO_BASED | IBV_ACCESS_MW_BIND);
    Qp binder(careless, {.pd = parent});
    binder.connect(binder.address());
    EXPECT_THAT(
        binder.perform({.opcode = IBV_WR_BIND_MW,
                        .binding = {ibv_alloc_mw(parent, IBV_MW_TYPE_2), 1, {region, 0, 8}}}),
        Succeeded());
    binder.post({});  // which is retried for ever

    for (Qp* qp : {&receiver, &member, &binder}) {
        const std::tuple forgotten(qp->qp.release(), qp->own_cq.release());
    }
    const std::tuple forgotten(target.srq.release(), target.buffer.mr.release(),
                               target.cq.release(), target.pd.release(), careless.pd.release());
    careless.context.reset();
    EXPECT_THAT(blocks, IsEmpty());
}

class ExtendedCq : public VerbsTest {
protected:
    ibv_cq_ex* create(ibv_cq_init_attr_ex wanted) {
        ibv_cq_ex* extended = ibv_create_cq_ex(device.context.get(), &wanted);
        cq = own(ibv_cq_ex_to_cq(extended));
        return extended;
    }

    /// A QP that completes each receive as it is posted.
    Qp flusher() const {
        Qp qp(device, {.shared_cq = cq.get()});
        qp.enter(IBV_QPS_INIT);
        qp.enter(IBV_QPS_ERR);
        return qp;
    }

    std::vector<std::uint64_t> polled_ids() const {
        std::vector<std::uint64_t> ids;
        for (const ibv_wc& completion : completions_in(cq.get())) ids.push_back(completion.wr_id);
        return ids;
    }

    std::uint64_t clock() const {
        ibv_values_ex values{.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
        must(ibv_query_rt_values_ex(device.context.get(), &values), "ibv_query_rt_values_ex");
        return values.raw_clock.tv_sec * 1'000'000'000 + values.raw_clock.tv_nsec;
    }

    Handle<ibv_cq> cq;
};

TEST_F(ExtendedCq, GivesEachFieldAndTheTimeOfCompletion) {
    ibv_cq_ex* extended = create(
        {.cqe = 4,
         .wc_flags = std::uint64_t{IBV_WC_STANDARD_FLAGS} | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP});
    const Pair pair(device, {}, {.shared_cq = cq.get()});
    const Buffer buffer(device, 16);
    ibv_poll_cq_attr plain{};
    ASSERT_EQ(ibv_start_poll(extended, &plain), ENOENT);
    const std::uint64_t before = clock();
    pair.b.receive({buffer.part(8, 8)}, 5);
    pair.a.perform({.opcode = IBV_WR_SEND_WITH_IMM, .local = {buffer.part(0, 3)}, .immediate = 9});

    ASSERT_TRUE(eventually([&] { return ibv_start_poll(extended, &plain) == 0; }));
    EXPECT_EQ(extended->wr_id, 5);
    EXPECT_EQ(extended->status, IBV_WC_SUCCESS);
    EXPECT_EQ(ibv_wc_read_opcode(extended), IBV_WC_RECV);
    EXPECT_EQ(ibv_wc_read_byte_len(extended), 3);
    EXPECT_EQ(ibv_wc_read_wc_flags(extended), IBV_WC_WITH_IMM);
    EXPECT_EQ(ibv_wc_read_imm_data(extended), 9);
    EXPECT_EQ(ibv_wc_read_qp_num(extended), pair.b.qp->qp_num);
    EXPECT_GE(ibv_wc_read_completion_ts(extended), before);
    EXPECT_LE(ibv_wc_read_completion_ts(extended), clock());
    EXPECT_EQ(ibv_next_poll(extended), ENOENT);
    ibv_end_poll(extended);
}

TEST_F(ExtendedCq, WallClockTimestampsTellTheTimeAndKeepStepWithTheRawOnes) {
    using namespace std::chrono_literals;
    constexpr int count = 200;
    ibv_cq_ex* extended = create({.cqe = count,
                                  .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP |
                                              IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK});
    const Qp qp(device, {.capacity = {1, count}, .shared_cq = cq.get()});
    qp.enter(IBV_QPS_INIT);
    for (int i = 0; i < count; ++i) qp.receive();
    const auto before = std::chrono::system_clock::now().time_since_epoch();
    qp.enter(IBV_QPS_ERR);
    const auto after = std::chrono::system_clock::now().time_since_epoch();

    std::set<std::uint64_t> offsets;
    ibv_poll_cq_attr plain{};
    ASSERT_EQ(ibv_start_poll(extended, &plain), 0);
    do {
        const std::chrono::nanoseconds wall(ibv_wc_read_completion_wallclock_ns(extended));
        EXPECT_TRUE(before - 1ms < wall && wall < after + 1ms);
        offsets.insert(wall.count() - ibv_wc_read_completion_ts(extended));
    } while (ibv_next_poll(extended) == 0);
    ibv_end_poll(extended);
    EXPECT_EQ(offsets.size(), 1);
}

TEST_F(ExtendedCq, RefusesFieldsThatItLacks) {
    ibv_cq_init_attr_ex wanted{.cqe = 1, .wc_flags = IBV_WC_EX_WITH_FLOW_TAG};
    EXPECT_EQ(error_of(ibv_create_cq_ex(device.context.get(), &wanted)), EOPNOTSUPP);
}

TEST_F(ExtendedCq, ThatIgnoresOverrunKeepsTheNewest) {
    create({.cqe = 2,
            .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
            .flags = IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN});
    const Qp qp = flusher();
    for (int id = 1; id <= 5; ++id) qp.receive({}, id);
    EXPECT_THAT(polled_ids(), ElementsAre(4, 5));
    EXPECT_FALSE(is_readable(device.context->async_fd));
}

TEST_F(ExtendedCq, ResizingKeepsItsEntriesAndCannotGoBelowTheirCount) {
    create({.cqe = 4});
    const Qp qp = flusher();
    for (int id = 1; id <= 4; ++id) qp.receive({}, id);
    qp.next();
    qp.receive({}, 5);  // which wraps around
    EXPECT_EQ(ibv_resize_cq(cq.get(), 3), EINVAL);
    EXPECT_EQ(ibv_resize_cq(cq.get(), device.limits().max_cqe + 1), EINVAL);
    EXPECT_EQ(cq->cqe, 4);
    ASSERT_EQ(ibv_resize_cq(cq.get(), 6), 0);
    for (int id = 6; id <= 7; ++id) qp.receive({}, id);
    EXPECT_THAT(polled_ids(), ElementsAre(2, 3, 4, 5, 6, 7));
    EXPECT_EQ(ibv_resize_cq(cq.get(), 1), 0);
}

class Batches : public VerbsTest {
protected:
    /// Names the next request.
    ibv_qp_ex* request(std::uint64_t id) const {
        qp->wr_id = id;
        qp->wr_flags = IBV_SEND_SIGNALED;
        return qp;
    }
    void set_word(std::size_t index) const {
        ibv_wr_set_sge(qp, buffer.mr->lkey, buffer.remote(8 * index).address, 8);
    }

    Pair pair{device,
              {.capacity = {4, 4, 1, 1, 16},
               .send_operations = IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_WRITE |
                                  IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
                                  IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD}};
    ibv_qp_ex* qp = ibv_qp_to_qp_ex(pair.a.qp.get());
    Buffer buffer{device, 64};
    Remote target = buffer.remote();
};

TEST_F(Batches, RunTheirRequestsInOrder) {
    buffer.word(1) = 10;
    ibv_wr_start(qp);
    ibv_wr_rdma_write(request(1), target.key, target.address);
    set_word(1);
    ibv_wr_atomic_fetch_add(request(2), target.key, target.address, 5);
    set_word(2);
    ibv_wr_atomic_cmp_swp(request(3), target.key, target.address, 15, 99);
    set_word(3);
    ibv_wr_rdma_read(request(4), target.key, target.address);
    set_word(4);
    ASSERT_EQ(ibv_wr_complete(qp), 0);
    for (int id = 1; id <= 4; ++id) EXPECT_THAT(pair.a.next(), Succeeded(id));
    EXPECT_THAT((std::array{buffer.word(2), buffer.word(3), buffer.word(4)}),
                ElementsAre(10, 15, 99));
}

TEST_F(Batches, CopyInlinePiecesAsTheyAreGiven) {
    Data bytes{1, 2, 3};
    const std::array<ibv_data_buf, 2> pieces{{{&bytes[2], 1}, {bytes.data(), 2}}};
    pair.b.receive({buffer.all()});
    ibv_wr_start(qp);
    ibv_wr_send_imm(request(1), 7);
    ibv_wr_set_inline_data_list(qp, pieces.size(), pieces.data());
    bytes.assign(3, 0);
    ASSERT_EQ(ibv_wr_complete(qp), 0);
    const ibv_wc arrival = pair.b.next();
    EXPECT_EQ(arrival.imm_data, 7);
    buffer.bytes.resize(arrival.byte_len);
    EXPECT_THAT(buffer.bytes, ElementsAre(3, 1, 2));
}

TEST_F(Batches, PostNothingIfAbortedOrIfAnyRequestIsRefused) {
    const auto start_with = [&](int writes) {
        ibv_wr_start(qp);
        for (int i = 0; i < writes; ++i) ibv_wr_rdma_write(request(writes), 0, 0);
    };
    start_with(2);
    ibv_wr_abort(qp);
    start_with(5);
    EXPECT_EQ(ibv_wr_complete(qp), ENOMEM);
    start_with(3);
    ibv_wr_set_inline_data(qp, buffer.bytes.data(), 17);
    EXPECT_EQ(ibv_wr_complete(qp), EINVAL);
    start_with(4);
    EXPECT_EQ(ibv_wr_complete(qp), 0);
    EXPECT_THAT(pair.a.next(), Succeeded(4));
}

TEST_F(Batches, NeedAQpMadeForOperationsThatItsTypeHas) {
    EXPECT_EQ(ibv_qp_to_qp_ex(Qp(device).qp.get()), nullptr);
    ibv_qp_init_attr_ex shape{.send_cq = pair.a.cq,
                              .recv_cq = pair.a.cq,
                              .qp_type = IBV_QPT_UC,
                              .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                              .pd = device.pd.get(),
                              .send_ops_flags = IBV_QP_EX_WITH_RDMA_READ};
    EXPECT_EQ(error_of(ibv_create_qp_ex(device.context.get(), &shape)), EOPNOTSUPP);
}

}  // namespace
}  // namespace softhca::tests
