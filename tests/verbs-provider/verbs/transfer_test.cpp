// The operations of a reliable connection, and the rules of posting them.
#include <array>

#include "tests/verbs-provider/verbs/support.hpp"

namespace softhca::tests {
namespace {

class Transfer : public VerbsTest {
protected:
    /// By send, by write and by read, each into a buffer with a byte to spare.
    void expect_to_carry(const Pair& ends, std::size_t size) {
        SCOPED_TRACE(size);
        Buffer source(device, size + 1);
        source.fill();
        Data expected = source.bytes;
        expected.back() = 0;
        const Buffer sent(device, size + 1), written(device, size + 1), read(device, size + 1);

        ends.b.receive({sent.all()});
        EXPECT_THAT(ends.a.perform({IBV_WR_SEND, {source.part(0, size)}}), Succeeded());
        EXPECT_EQ(ends.b.next().byte_len, size);
        EXPECT_THAT(ends.a.perform({IBV_WR_RDMA_WRITE, {source.part(0, size)}, written.remote()}),
                    Succeeded());
        EXPECT_THAT(ends.a.perform({IBV_WR_RDMA_READ, {read.part(0, size)}, source.remote()}),
                    Succeeded());
        EXPECT_TRUE(sent.bytes == expected);
        EXPECT_TRUE(written.bytes == expected);
        EXPECT_TRUE(read.bytes == expected);
    }

    Pair pair{device};
    Qp& a = pair.a;
    Qp& b = pair.b;
    Buffer here{device, 8192};
    Buffer there{device, 8192};
};

TEST_F(Transfer, CarriesSizesAroundEveryMtu) {
    for (const ibv_mtu mtu : {IBV_MTU_256, IBV_MTU_512, IBV_MTU_1024, IBV_MTU_2048, IBV_MTU_4096}) {
        const Pair ends(device, {.mtu = mtu});
        const std::size_t bytes = 128U << mtu;
        for (const std::size_t size : {0UL, 1UL, bytes - 1, bytes, bytes + 1, 3 * bytes + 2}) {
            expect_to_carry(ends, size);
        }
    }
}

TEST_F(Transfer, CarriesMessagesFarLargerThanARing) {
    expect_to_carry(pair, 5'000'003);
}

TEST_F(Transfer, WorksOnEveryListedGid) {
    for (std::uint8_t index = 0; index < 4; ++index) {
        expect_to_carry(Pair(device, {.gid_index = index}), 3000);
    }
}

TEST_F(Transfer, SendDeliversItsImmediate) {
    b.receive({there.all()}, 7);
    a.post({.opcode = IBV_WR_SEND_WITH_IMM, .local = {here.part(0, 2000)}, .immediate = 0x1234});
    const ibv_wc received = b.next();
    EXPECT_THAT(received, Succeeded(7));
    EXPECT_EQ(received.opcode, IBV_WC_RECV);
    EXPECT_EQ(received.qp_num, b.qp->qp_num);
    EXPECT_EQ(received.wc_flags, IBV_WC_WITH_IMM);
    EXPECT_EQ(received.imm_data, 0x1234);
    EXPECT_EQ(a.next().opcode, IBV_WC_SEND);
}

TEST_F(Transfer, WriteWithImmediateConsumesAReceiveButLeavesItsBuffer) {
    const Buffer unused(device, 64);
    here.fill();
    b.receive({unused.all()});
    a.post({IBV_WR_RDMA_WRITE_WITH_IMM, {here.all()}, there.remote(), 0, IBV_SEND_SIGNALED, 99});
    const ibv_wc received = b.next();
    EXPECT_EQ(received.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
    EXPECT_EQ(received.byte_len, here.bytes.size());
    EXPECT_EQ(received.imm_data, 99);
    EXPECT_EQ(there.bytes, here.bytes);
    EXPECT_TRUE(unused.is_zero());
    EXPECT_EQ(a.next().opcode, IBV_WC_RDMA_WRITE);
}

TEST_F(Transfer, AtomicsReturnTheOldValue) {
    there.word() = 40;
    Request request{IBV_WR_ATOMIC_FETCH_AND_ADD, {here.part(0, 8)}, there.remote()};
    request.compare_add = 2;
    EXPECT_EQ(a.perform(request).opcode, IBV_WC_FETCH_ADD);
    EXPECT_EQ(here.word(), 40);

    request.opcode = IBV_WR_ATOMIC_CMP_AND_SWP;
    request.swap = 7;
    EXPECT_EQ(a.perform(request).opcode, IBV_WC_COMP_SWAP);
    EXPECT_EQ(here.word(), 42);
    EXPECT_EQ(there.word(), 42);

    request.compare_add = 42;
    EXPECT_THAT(a.perform(request), Succeeded());
    EXPECT_EQ(there.word(), 7);
}

TEST_F(Transfer, GathersAndScattersAcrossPacketBoundaries) {
    here.fill();
    b.receive({there.part(5000, 1), there.part(0, 0), there.part(100, 2999)});
    a.post({IBV_WR_SEND, {here.part(4000, 1500), here.part(0, 0), here.part(3, 1500)}});
    ASSERT_THAT(b.next(), Succeeded());
    Data expected(there.bytes.size());
    expected[5000] = here.bytes[4000];
    std::copy_n(&here.bytes[4001], 1499, &expected[100]);
    std::copy_n(&here.bytes[3], 1500, &expected[1599]);
    EXPECT_EQ(there.bytes, expected);
}

TEST_F(Transfer, InlineDataIsCopiedInTheCallAndNeedsNoKey) {
    Data message(64, 'x');
    a.post({.local = {{reinterpret_cast<std::uintptr_t>(message.data()), 64, 0}},
            .flags = IBV_SEND_INLINE});
    message.assign(64, 'y');
    b.receive({there.all()});
    ASSERT_THAT(b.next(), Succeeded());
    EXPECT_EQ(Data(&there.bytes[0], &there.bytes[64]), Data(64, 'x'));
}

TEST_F(Transfer, EmptyReadAndWriteNeedNoKey) {
    EXPECT_THAT(a.perform({IBV_WR_RDMA_WRITE}), Succeeded());
    EXPECT_THAT(a.perform({IBV_WR_RDMA_READ}), Succeeded());
}

TEST_F(Transfer, FencedWriteSendsWhatTheReadBeforeItFetched) {
    const Buffer copy(device, there.bytes.size());
    there.fill();
    a.post({IBV_WR_RDMA_READ, {here.all()}, there.remote(), 1, 0});
    a.post({IBV_WR_RDMA_WRITE, {here.all()}, copy.remote(), 2, IBV_SEND_FENCE | IBV_SEND_SIGNALED});
    EXPECT_THAT(a.next(), Succeeded(2));
    EXPECT_EQ(copy.bytes, there.bytes);
}

TEST_F(Transfer, ReadsBeyondMaxRdAtomicWaitTheirTurn) {
    const Pair ends(device, {.rd_atomic = 1});
    for (unsigned id = 0; id < 20; ++id) {
        ends.a.post({IBV_WR_RDMA_READ, {here.all()}, there.remote(), id});
    }
    for (unsigned id = 0; id < 20; ++id) EXPECT_THAT(ends.a.next(), Succeeded(id));
}

TEST_F(Transfer, RemoteAddressesCountFromTheIova) {
    const std::uint64_t iova = 0x100000 + there.all().addr % getpagesize();
    const auto region =
        own(ibv_reg_mr_iova(device.pd.get(), there.bytes.data(), 64, iova, full_access));
    here.word() = 5;
    EXPECT_THAT(a.perform({IBV_WR_RDMA_WRITE, {here.part(0, 8)}, {iova + 0x10, region->rkey}}),
                Succeeded());
    EXPECT_EQ(there.word(2), 5);
}

using Posting = Transfer;

TEST_F(Posting, ListStopsAtTheFirstBadRequestAndEarlierOnesRun) {
    std::array<ibv_sge, 5> too_many{};
    std::array<ibv_send_wr, 3> list{};
    for (std::size_t i = 0; i < list.size(); ++i) {
        list[i] = {i,
                   i < 2 ? &list[i + 1] : nullptr,
                   too_many.data(),
                   i == 1 ? 5 : 0,
                   IBV_WR_RDMA_WRITE,
                   IBV_SEND_SIGNALED};
    }
    ibv_send_wr* bad = nullptr;
    EXPECT_EQ(ibv_post_send(a.qp.get(), list.data(), &bad), EINVAL);
    EXPECT_EQ(bad, &list[1]);
    EXPECT_THAT(a.next(), Succeeded(0));
    EXPECT_THAT(a.perform({.opcode = IBV_WR_RDMA_WRITE, .id = 9}), Succeeded(9));
}

TEST_F(Posting, TooManyEntriesOrInlineBytesAreRefusedByName) {
    const Messages messages;
    EXPECT_EQ(a.try_receive(std::vector(5, here.all())), EINVAL);
    EXPECT_EQ(a.try_post({.local = {here.part(0, 65)}, .flags = IBV_SEND_INLINE}), EINVAL);
    EXPECT_THAT(messages.lines(),
                ElementsAre(HasSubstr("max_recv_sge"), HasSubstr("max_inline_data")));
}

TEST_F(Posting, SendSlotsAreFreedByPollingALaterCompletion) {
    const Request unsignaled{.opcode = IBV_WR_RDMA_WRITE, .flags = 0};
    for (int round = 0; round < 2; ++round) {
        for (unsigned i = 1; i < a.options.capacity.max_send_wr; ++i) a.post(unsignaled);
        a.post({.opcode = IBV_WR_RDMA_WRITE, .id = 1});
        EXPECT_EQ(a.try_post(unsignaled), ENOMEM);
        EXPECT_THAT(a.next(), Succeeded(1));
    }
}

TEST_F(Posting, FullReceiveQueueGivesEnomem) {
    for (unsigned i = 0; i < b.options.capacity.max_recv_wr; ++i) b.receive();
    EXPECT_EQ(b.try_receive(), ENOMEM);
}

TEST_F(Posting, QueuesOfDepthZeroTakeNothingButTheQpServes) {
    const Pair ends(device, {}, {.capacity = {}});
    EXPECT_EQ(ends.b.try_post({}), ENOMEM);
    EXPECT_EQ(ends.b.try_receive(), ENOMEM);
    EXPECT_THAT(ends.a.perform({IBV_WR_RDMA_READ, {here.all()}, there.remote()}), Succeeded());
}

TEST_F(Posting, SignalAllCompletesUnsignaledRequests) {
    const Pair ends(device, {.signals_all = true});
    EXPECT_THAT(ends.a.perform({.opcode = IBV_WR_RDMA_WRITE, .flags = 0}), Succeeded());
}

}  // namespace
}  // namespace softhca::tests
