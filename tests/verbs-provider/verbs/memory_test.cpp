// Memory windows, and the kinds of region beyond the ordinary.
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "tests/verbs-provider/verbs/support.hpp"

namespace softhca::tests {
namespace {

constexpr int bindable = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND;

class MemoryTest : public VerbsTest {
protected:
    MemoryTest() { local.fill(); }

    /// Accesses 8 bytes at the far end of `connection`.
    ibv_wc_status access(const Pair& connection, Remote remote,
                         ibv_wr_opcode opcode = IBV_WR_RDMA_WRITE) const {
        return connection.a.perform({opcode, {local.all()}, remote}).status;
    }
    /// The same on a connection of its own, which a refusal then ends.
    ibv_wc_status probe(Remote remote, ibv_wr_opcode opcode = IBV_WR_RDMA_WRITE) const {
        return access(Pair(device), remote, opcode);
    }

    Pair pair{device};
    Buffer local{device, 8};
};

class Windows : public MemoryTest {
protected:
    /// The second quarter of the buffer.
    ibv_mw_bind_info quarter(unsigned rights = IBV_ACCESS_REMOTE_WRITE) const {
        return {buffer.mr.get(), buffer.remote(16).address, 16, rights};
    }
    Remote through(const Handle<ibv_mw>& window, std::size_t offset = 16) const {
        return {buffer.remote(offset).address, window->rkey};
    }

    static ibv_wc bind(const Qp& qp, const Handle<ibv_mw>& window, const ibv_mw_bind_info& info) {
        if (window->type == IBV_MW_TYPE_2) {
            window->rkey = ibv_inc_rkey(window->rkey);
            return qp.perform(
                {.opcode = IBV_WR_BIND_MW, .binding = {window.get(), window->rkey, info}});
        }
        ibv_mw_bind binding{0, IBV_SEND_SIGNALED, info};
        must(ibv_bind_mw(qp.qp.get(), window.get(), &binding), "ibv_bind_mw");
        return qp.next();
    }
    static ibv_wc invalidate(const Qp& qp, std::uint32_t key) {
        return qp.perform({.opcode = IBV_WR_LOCAL_INV, .immediate = key});
    }

    Buffer buffer{device, 64, bindable | IBV_ACCESS_REMOTE_READ};
    Handle<ibv_mw> type_1 = own(ibv_alloc_mw(device.pd.get(), IBV_MW_TYPE_1));
    Handle<ibv_mw> type_2 = own(ibv_alloc_mw(device.pd.get(), IBV_MW_TYPE_2));
};

TEST_F(Windows, GrantTheirOwnRightsAndRangeInPlaceOfTheRegions) {
    EXPECT_EQ(probe(through(type_1)), IBV_WC_REM_ACCESS_ERR);
    const ibv_wc bound = bind(pair.b, type_1, quarter());
    EXPECT_THAT(bound, Succeeded());
    EXPECT_EQ(bound.opcode, IBV_WC_BIND_MW);
    EXPECT_EQ(probe(through(type_1), IBV_WR_RDMA_READ), IBV_WC_REM_ACCESS_ERR);
    EXPECT_EQ(probe(through(type_1, 15)), IBV_WC_REM_ACCESS_ERR);
    EXPECT_EQ(probe(through(type_1, 25)), IBV_WC_REM_ACCESS_ERR);
    EXPECT_TRUE(buffer.is_zero());
    EXPECT_EQ(probe(through(type_1, 24)), IBV_WC_SUCCESS);
    EXPECT_EQ(buffer.word(3), local.word());
}

TEST_F(Windows, BindingNeedsOnePdTheRightsAndARangeInsideTheRegion) {
    const auto other_pd = own(ibv_alloc_pd(device.context.get()));
    const Buffer foreign(other_pd.get(), 16, bindable);
    const Buffer unbindable(device, 16);
    const Buffer read_only(device, 16, IBV_ACCESS_MW_BIND);
    const Buffer small(device, 15, bindable);
    for (const Buffer* unfit : {&foreign, &unbindable, &read_only, &small}) {
        const ibv_mw_bind_info info{unfit->mr.get(), unfit->all().addr, 16,
                                    IBV_ACCESS_REMOTE_WRITE};
        const Pair fresh(device);
        EXPECT_THAT(bind(fresh.b, type_2, info), Completed(IBV_WC_MW_BIND_ERR));
        EXPECT_EQ(fresh.b.state(), IBV_QPS_ERR);
    }
    EXPECT_THAT(bind(Pair(device, {.pd = other_pd.get()}).b, type_2, quarter()),
                Completed(IBV_WC_MW_BIND_ERR));
}

TEST_F(Windows, BindingWaitsItsTurnInTheSendQueue) {
    pair.b.post({.id = 1});  // finds no receive yet
    pair.b.post(
        {.opcode = IBV_WR_BIND_MW, .id = 2, .binding = {type_2.get(), type_2->rkey, quarter()}});
    pair.b.post({.opcode = IBV_WR_LOCAL_INV, .id = 3, .immediate = type_2->rkey});
    EXPECT_THAT(completions_in(pair.b.cq), IsEmpty());
    pair.a.receive();
    for (int id = 1; id <= 3; ++id) EXPECT_THAT(pair.b.next(), Succeeded(id));
}

TEST_F(Windows, RebindingType1KillsTheOldKeyAndLengthZeroUnbinds) {
    bind(pair.b, type_1, quarter());
    const Remote old = through(type_1);
    bind(pair.b, type_1, quarter());
    EXPECT_EQ(probe(old), IBV_WC_REM_ACCESS_ERR);
    EXPECT_EQ(probe(through(type_1)), IBV_WC_SUCCESS);
    EXPECT_THAT(bind(pair.b, type_1, {}), Succeeded());
    EXPECT_EQ(probe(through(type_1)), IBV_WC_REM_ACCESS_ERR);
    buffer.mr.reset();
}

TEST_F(Windows, Type1CannotBePostedInvalidatedOrZeroBased) {
    EXPECT_THAT(Pair(device).b.perform(
                    {.opcode = IBV_WR_BIND_MW, .binding = {type_1.get(), type_1->rkey, quarter()}}),
                Completed(IBV_WC_MW_BIND_ERR));
    EXPECT_THAT(bind(Pair(device).b, type_1, quarter(IBV_ACCESS_ZERO_BASED)),
                Completed(IBV_WC_MW_BIND_ERR));
    EXPECT_THAT(bind(pair.b, type_1, quarter()), Succeeded());
    EXPECT_THAT(invalidate(pair.b, type_1->rkey), Completed(IBV_WC_MW_BIND_ERR));
    EXPECT_EQ(probe(through(type_1)), IBV_WC_SUCCESS);
}

TEST_F(Windows, Type2ServesOnlyTheQpThatBoundItUntilThatInvalidatesIt) {
    bind(pair.b, type_2, quarter());
    EXPECT_EQ(probe(through(type_2)), IBV_WC_REM_ACCESS_ERR);
    EXPECT_THAT(invalidate(Pair(device).b, type_2->rkey), Completed(IBV_WC_MW_BIND_ERR));
    EXPECT_EQ(access(pair, through(type_2)), IBV_WC_SUCCESS);
    const ibv_wc invalidated = invalidate(pair.b, type_2->rkey);
    EXPECT_THAT(invalidated, Succeeded());
    EXPECT_EQ(invalidated.opcode, IBV_WC_LOCAL_INV);
    EXPECT_EQ(access(pair, through(type_2)), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Windows, Type2TakesTheLowBitsOfItsKeyFromTheCallerAndMayBeZeroBased) {
    const ibv_mw_bind_info info = quarter(IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_ZERO_BASED);
    pair.b.perform({.opcode = IBV_WR_BIND_MW, .binding = {type_2.get(), 0x1234565a, info}});
    EXPECT_EQ(access(pair, {8, (type_2->rkey & ~0xffU) | 0x5a}), IBV_WC_SUCCESS);
    EXPECT_EQ(buffer.word(3), local.word());
}

TEST_F(Windows, Type2CannotBeEmptyOrBoundTwice) {
    EXPECT_THAT(bind(pair.a, type_2, {buffer.mr.get()}), Completed(IBV_WC_MW_BIND_ERR));
    EXPECT_THAT(bind(pair.b, type_2, quarter()), Succeeded());
    EXPECT_THAT(bind(pair.b, type_2, quarter()), Completed(IBV_WC_MW_BIND_ERR));
}

TEST_F(Windows, SendWithInvalidateClosesOneAndNamesItInTheReceive) {
    // SPDK uses the opcode only where it finds this flag.
    EXPECT_NE(device.limits().device_cap_flags & IBV_DEVICE_MEM_MGT_EXTENSIONS, 0);
    bind(pair.b, type_2, quarter());
    pair.b.receive();
    EXPECT_THAT(pair.a.perform({.opcode = IBV_WR_SEND_WITH_INV, .immediate = type_2->rkey}),
                Succeeded());
    const ibv_wc arrival = pair.b.next();
    EXPECT_EQ(arrival.wc_flags, IBV_WC_WITH_INV);
    EXPECT_EQ(arrival.invalidated_rkey, type_2->rkey);
    EXPECT_EQ(access(pair, through(type_2)), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Windows, SendThatInvalidatesARegionsKeyFailsBothEnds) {
    pair.b.receive();
    EXPECT_THAT(pair.a.perform({.opcode = IBV_WR_SEND_WITH_INV, .immediate = buffer.mr->rkey}),
                Completed(IBV_WC_REM_ACCESS_ERR));
    EXPECT_THAT(pair.b.next(), Completed(IBV_WC_LOC_ACCESS_ERR));
    EXPECT_EQ(pair.b.state(), IBV_QPS_ERR);
    EXPECT_EQ(probe(buffer.remote(), IBV_WR_RDMA_READ), IBV_WC_SUCCESS);
}

TEST_F(Windows, WorkOnUc) {
    const Pair unreliable(device, {.type = IBV_QPT_UC});
    EXPECT_THAT(bind(unreliable.b, type_2, quarter()), Succeeded());
    unreliable.b.receive();
    access(unreliable, through(type_2), IBV_WR_RDMA_WRITE_WITH_IMM);
    EXPECT_THAT(unreliable.b.next(), Succeeded());
    EXPECT_EQ(buffer.word(2), local.word());
}

TEST_F(Windows, KeepTheirRegionAndPdButNotTheirQp) {
    bind(pair.b, type_2, quarter());
    EXPECT_EQ(ibv_dereg_mr(buffer.mr.get()), EBUSY);
    EXPECT_EQ(ibv_rereg_mr(buffer.mr.get(), IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, 0),
              IBV_REREG_MR_ERR_CMD);
    EXPECT_EQ(access(pair, through(type_2)), IBV_WC_SUCCESS);
    pair.b.qp.reset();
    type_2.reset();
    buffer.mr.reset();

    const auto other_pd = own(ibv_alloc_pd(device.context.get()));
    const auto window = own(ibv_alloc_mw(other_pd.get(), IBV_MW_TYPE_1));
    EXPECT_EQ(ibv_dealloc_pd(other_pd.get()), EBUSY);
}

using Regions = MemoryTest;

TEST_F(Regions, ReregistrationChangesPlaceRightsAndPd) {
    const auto other_pd = own(ibv_alloc_pd(device.context.get()));
    std::uint64_t word = 0;
    const Buffer buffer(device, 8);
    ibv_mr* mr = buffer.mr.get();
    ASSERT_EQ(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, &word, sizeof word, 0), 0);
    const Remote moved{reinterpret_cast<std::uintptr_t>(&word), mr->rkey};
    EXPECT_EQ(probe(buffer.remote()), IBV_WC_REM_ACCESS_ERR);
    EXPECT_EQ(probe(moved), IBV_WC_SUCCESS);
    EXPECT_EQ(word, local.word());

    ASSERT_EQ(
        ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, IBV_ACCESS_REMOTE_READ),
        0);
    EXPECT_EQ(probe(moved), IBV_WC_REM_ACCESS_ERR);

    ASSERT_EQ(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, other_pd.get(), nullptr, 0, 0), 0);
    EXPECT_EQ(ibv_dealloc_pd(other_pd.get()), EBUSY);
    EXPECT_EQ(probe(moved, IBV_WR_RDMA_READ), IBV_WC_REM_ACCESS_ERR);
    EXPECT_EQ(access(Pair(device, {}, {.pd = other_pd.get()}), moved, IBV_WR_RDMA_READ),
              IBV_WC_SUCCESS);
}

TEST_F(Regions, RefusedReregistrationChangesNothing) {
    const Buffer buffer(device, 8);
    EXPECT_EQ(ibv_rereg_mr(buffer.mr.get(), IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0,
                           IBV_ACCESS_REMOTE_WRITE),
              IBV_REREG_MR_ERR_CMD);
    EXPECT_EQ(errno, EINVAL);
    EXPECT_EQ(probe(buffer.remote(), IBV_WR_RDMA_READ), IBV_WC_SUCCESS);
}

TEST_F(Regions, ZeroBasedOneIsAddressedByOffset) {
    Buffer buffer(device, 16, full_access | IBV_ACCESS_ZERO_BASED);
    EXPECT_EQ(probe(buffer.remote()), IBV_WC_REM_ACCESS_ERR);
    EXPECT_EQ(probe({8, buffer.mr->rkey}), IBV_WC_SUCCESS);
    EXPECT_EQ(buffer.word(1), local.word());
}

TEST_F(Regions, NullOneReadsAsZerosSwallowsWritesAndIsLocalOnly) {
    const auto null = own(ibv_alloc_null_mr(device.pd.get()));
    const ibv_sge nowhere{local.all().addr, 8, null->lkey};
    Buffer buffer(device, 8);
    buffer.fill(2);
    const Data before = local.bytes;
    EXPECT_THAT(pair.a.perform({IBV_WR_RDMA_READ, {nowhere}, buffer.remote()}), Succeeded());
    EXPECT_EQ(local.bytes, before);
    EXPECT_THAT(pair.a.perform({IBV_WR_RDMA_WRITE, {nowhere}, buffer.remote()}), Succeeded());
    EXPECT_TRUE(buffer.is_zero());
    EXPECT_EQ(probe({0, null->rkey}), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Regions, WhatIsReceivedOrFetchedNeedsLocalWrite) {
    const Buffer read_only(device, 8, 0);
    for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD}) {
        EXPECT_THAT(Pair(device).a.perform({opcode, {read_only.all()}, local.remote()}),
                    Completed(IBV_WC_LOC_PROT_ERR));
    }
    pair.b.receive({read_only.all()});
    pair.a.post({IBV_WR_SEND, {read_only.all()}});
    EXPECT_THAT(pair.b.next(), Completed(IBV_WC_LOC_PROT_ERR));
    EXPECT_TRUE(read_only.is_zero());
}

TEST_F(Regions, WriteIsWholeOnceItsLastWordShows) {
    constexpr std::size_t words = 4096;
    Buffer source(device, words * 8), target(device, words * 8);
    for (unsigned round = 1; round <= 20; ++round) {
        source.fill(round);
        pair.a.post({IBV_WR_RDMA_WRITE, {source.all()}, target.remote()});
        const std::atomic_ref last(target.word(words - 1));
        while (last.load() != source.word(words - 1)) std::this_thread::yield();
        ASSERT_EQ(target.bytes, source.bytes);
        EXPECT_THAT(pair.a.next(), Succeeded());
    }
}

class OnDemand : public MemoryTest {
protected:
    int advise(ibv_sge range, ibv_advise_mr_advice advice = IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE) {
        return ibv_advise_mr(device.pd.get(), advice, IBV_ADVISE_MR_FLAG_FLUSH, &range, 1);
    }

    const std::size_t page = getpagesize();
};

TEST_F(OnDemand, RemoteAccessToAnUnmappedPageIsAnAccessError) {
    for (const auto opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD}) {
        const Pair fresh(device);
        SparseBuffer buffer(device, 2 * page);
        EXPECT_EQ(access(fresh, buffer.remote(page), opcode), IBV_WC_SUCCESS);
        buffer.truncate(page);
        EXPECT_EQ(access(fresh, buffer.remote(page), opcode), IBV_WC_REM_ACCESS_ERR);
        EXPECT_EQ(next_async_event(device).event_type, IBV_EVENT_QP_ACCESS_ERR);
    }
}

TEST_F(OnDemand, PageThatBecameReadOnlyCanOnlyBeRead) {
    const SparseBuffer buffer(device, page);
    ASSERT_EQ(mprotect(buffer.bytes, page, PROT_READ), 0);
    EXPECT_EQ(probe(buffer.remote()), IBV_WC_REM_ACCESS_ERR);
    EXPECT_EQ(probe(buffer.remote(), IBV_WR_ATOMIC_CMP_AND_SWP), IBV_WC_REM_ACCESS_ERR);
    EXPECT_EQ(probe(buffer.remote(), IBV_WR_RDMA_READ), IBV_WC_SUCCESS);
}

TEST_F(OnDemand, LocalAccessToAForbiddenPageIsAProtectionError) {
    const SparseBuffer buffer(device, page);
    ASSERT_EQ(mprotect(buffer.bytes, page, PROT_NONE), 0);
    for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
        EXPECT_THAT(Pair(device).a.perform({opcode, {buffer.part(0, 8)}, local.remote()}),
                    Completed(IBV_WC_LOC_PROT_ERR));
    }
    pair.b.receive({buffer.part(0, 8)});
    pair.a.post({IBV_WR_SEND, {local.all()}});
    EXPECT_THAT(pair.b.next(), Completed(IBV_WC_LOC_PROT_ERR));
}

TEST_F(OnDemand, AdviceFaultsPagesInAndChecksItsRanges) {
    SparseBuffer buffer(device, 2 * page);
    EXPECT_EQ(advise(buffer.part(0, page)), 0);
    unsigned char residence = 0;
    ASSERT_EQ(mincore(buffer.bytes, page, &residence), 0);
    EXPECT_EQ(residence & 1, 1);

    EXPECT_EQ(advise(buffer.part(page, page + 1)), EFAULT);
    EXPECT_EQ(advise(local.all()), EINVAL);
    EXPECT_EQ(advise({}), ENOENT);
    EXPECT_EQ(advise(SparseBuffer(device, page, IBV_ACCESS_ON_DEMAND).part(0, 1)), EPERM);
    buffer.truncate(page);
    EXPECT_EQ(advise(buffer.part(page, 1)), EFAULT);
    EXPECT_EQ(advise(buffer.part(page, 1), IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT), 0);
}

class DeviceMemory : public MemoryTest {
protected:
    ibv_dm* allocate(std::size_t length) const {
        ibv_alloc_dm_attr wanted{.length = length};
        return ibv_alloc_dm(device.context.get(), &wanted);
    }

    static constexpr unsigned zero_based = full_access | IBV_ACCESS_ZERO_BASED;
};

TEST_F(DeviceMemory, IsReachedByCopyingAndThroughARegion) {
    const auto memory = own(allocate(64));
    const auto region = own(ibv_reg_dm_mr(device.pd.get(), memory.get(), 32, 32, zero_based));
    std::uint64_t word = 40;
    ASSERT_EQ(ibv_memcpy_to_dm(memory.get(), 40, &word, sizeof word), 0);
    EXPECT_EQ(ibv_free_dm(memory.get()), EBUSY);
    pair.a.perform({.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
                    .local = {local.all()},
                    .remote = {8, region->rkey},
                    .compare_add = 2});
    ASSERT_EQ(ibv_memcpy_from_dm(&word, memory.get(), 40, sizeof word), 0);
    EXPECT_EQ(word, 42);
}

TEST_F(DeviceMemory, RefusesWhatLeavesItOrIsNotZeroBased) {
    const auto memory = own(allocate(64));
    std::uint64_t word = 0;
    EXPECT_EQ(ibv_memcpy_to_dm(memory.get(), 60, &word, 8), EINVAL);
    EXPECT_EQ(ibv_memcpy_from_dm(&word, memory.get(), ~std::uint64_t{3}, 8), EINVAL);
    EXPECT_EQ(ibv_memcpy_to_dm(memory.get(), 1, &word, 4), EINVAL);
    EXPECT_EQ(error_of(ibv_reg_dm_mr(device.pd.get(), memory.get(), 8, 64, zero_based)), EINVAL);
    EXPECT_EQ(error_of(ibv_reg_dm_mr(device.pd.get(), memory.get(), 0, 64, full_access)), EINVAL);
}

TEST_F(DeviceMemory, RunsOutAtTheAdvertisedSizeAndComesBack) {
    ibv_device_attr_ex limits{};
    ASSERT_EQ(ibv_query_device_ex(device.context.get(), nullptr, &limits), 0);
    EXPECT_EQ(error_of(allocate(limits.max_dm_size + 1)), EINVAL);
    for (int round = 0; round < 2; ++round) {
        const auto all = own(allocate(limits.max_dm_size));
        EXPECT_EQ(error_of(allocate(4)), ENOMEM);
    }
}

}  // namespace
}  // namespace softhca::tests
