// UC, and the states through which each type of QP goes.
#include <unistd.h>

#include "tests/verbs-provider/verbs/addressing.hpp"

namespace softhca::tests {
namespace {

class Uc : public VerbsTest {
protected:
    Uc() { source.fill(); }

    /// Returns once all that has been sent has been delivered or dropped.
    void await_earlier_ones() {
        const Pair other(device);
        EXPECT_THAT(other.a.perform({IBV_WR_RDMA_WRITE}), Succeeded());
    }

    Pair pair{device, {.type = IBV_QPT_UC}};
    Buffer source{device, 5000};
    Buffer target{device, 5000};
};

TEST_F(Uc, CarriesSendsAndWritesOfManyPackets) {
    pair.b.receive({target.all()}, 1);
    EXPECT_THAT(pair.a.perform({IBV_WR_SEND, {source.all()}}), Succeeded());
    EXPECT_THAT(pair.b.next(), Succeeded(1));
    EXPECT_EQ(target.bytes, source.bytes);

    source.fill(2);
    pair.b.receive();
    pair.a.post({IBV_WR_RDMA_WRITE_WITH_IMM, {source.all()}, target.remote()});
    EXPECT_EQ(pair.b.next().byte_len, 5000);
    EXPECT_EQ(target.bytes, source.bytes);
}

TEST_F(Uc, DropsWhatItCannotPlaceAndTellsNobody) {
    EXPECT_THAT(pair.a.perform({IBV_WR_SEND, {source.all()}}), Succeeded());
    EXPECT_THAT(pair.a.perform({IBV_WR_RDMA_WRITE, {source.all()}, target.remote(1)}), Succeeded());
    await_earlier_ones();
    EXPECT_TRUE(target.is_zero());
    pair.b.receive({target.all()});
    pair.a.post({IBV_WR_SEND, {source.part(0, 3)}});
    EXPECT_EQ(pair.b.next().byte_len, 3);
    EXPECT_FALSE(is_readable(device.context->async_fd));
}

TEST_F(Uc, DiscardsABrokenMessageAndStartsAfreshAtAnyPsn) {
    const std::size_t page = getpagesize();
    const SparseBuffer room(device, 2 * page);
    pair.b.receive({room.part(0, 2 * page)}, 1);
    await_earlier_ones();
    SparseBuffer torn(device, 2 * page);
    torn.truncate(page);
    EXPECT_THAT(pair.a.perform({IBV_WR_SEND, {torn.part(0, 2 * page)}}),
                Completed(IBV_WC_LOC_PROT_ERR));

    pair.a.enter(IBV_QPS_RESET);
    pair.a.connect(pair.b.address());
    pair.a.post({IBV_WR_SEND, {source.all()}});
    const ibv_wc arrival = pair.b.next();
    EXPECT_THAT(arrival, Succeeded(1));
    EXPECT_EQ(Data(room.bytes, room.bytes + arrival.byte_len), source.bytes);
}

TEST_F(Uc, HasNoReadsOrAtomicsAndGoesOnReceivingAfterOne) {
    for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD}) {
        EXPECT_THAT(pair.a.perform({opcode, {target.part(0, 8)}, source.remote()}),
                    Completed(IBV_WC_LOC_QP_OP_ERR));
        EXPECT_EQ(pair.a.state(), IBV_QPS_SQE);
        pair.a.receive({}, 1);
        pair.b.post({});
        EXPECT_THAT(pair.a.next(), Succeeded(1));
        ASSERT_EQ(pair.a.try_modify({{IBV_QPS_RTS}, IBV_QP_STATE}), 0);
    }
}

TEST_F(Uc, DroppedWriteIsNotBlamedForALaterError) {
    pair.a.perform({IBV_WR_RDMA_WRITE, {source.all()}, {}});
    await_earlier_ones();
    const Messages messages;
    pair.b.perform({IBV_WR_RDMA_READ});
    EXPECT_THAT(messages.lines(), ElementsAre(::testing::Not(HasSubstr("key"))));
}

TEST_F(Uc, ReceiveThatIsTooSmallFailsOnlyTheReceiver) {
    pair.b.receive({target.part(0, 4999)});
    EXPECT_THAT(pair.a.perform({IBV_WR_SEND, {source.all()}}), Succeeded());
    EXPECT_THAT(pair.b.next(), Completed(IBV_WC_LOC_LEN_ERR));
    EXPECT_EQ(pair.b.state(), IBV_QPS_ERR);
}

TEST(UcToAStoppedPeer, WaitsAndLosesNothing) {
    const Device device;
    constexpr std::size_t size = 1 << 20;
    Peer peer([&](const SideChannel& test) {
        const Qp qp(device, {.type = IBV_QPT_UC});
        const Buffer room(device, size);
        test.connect(qp);
        qp.receive({room.all()});
        test.meet();
        EXPECT_EQ(qp.next().byte_len, size);
    });
    const Qp qp(device, {.type = IBV_QPT_UC});
    const Buffer message(device, size);
    peer.connect(qp);
    peer.meet();
    peer.stop();
    qp.post({IBV_WR_SEND, {message.all()}});
    EXPECT_THAT(Pair(device).a.perform({IBV_WR_RDMA_WRITE}), Succeeded());
    EXPECT_THAT(completions_in(qp.cq), IsEmpty());
    peer.resume();
    EXPECT_THAT(qp.next(), Succeeded());
    EXPECT_EQ(peer.wait(), 0);
}

class EachQpType : public VerbsTest, public ::testing::WithParamInterface<ibv_qp_type> {
protected:
    /// Tries each attribute missing and each surplus, and then makes the transition with all.
    void step(ibv_qp_state to, int optional) {
        const ibv_qp_state from = qp.state();
        SCOPED_TRACE(::testing::Message() << "from state " << from << " to " << to);
        Transition change = qp.transition(to, qp.address());
        change.attributes.cur_qp_state = from;
        if (from >= IBV_QPS_RTS || from == to) change.mask = IBV_QP_STATE;
        for (int bit = IBV_QP_CUR_STATE; bit <= IBV_QP_DEST_QPN; bit <<= 1) {
            if ((bit & optional) != 0) continue;
            EXPECT_EQ(qp.try_modify({change.attributes, change.mask ^ bit}), EINVAL) << bit;
            ASSERT_EQ(qp.state(), from);
        }
        change.mask |= optional & ~IBV_QP_ALT_PATH;
        EXPECT_EQ(qp.try_modify(change), 0);
        EXPECT_EQ(qp.state(), to);
    }

    static int by_type(int ud, int uc, int more_for_rc = 0) {
        if (GetParam() == IBV_QPT_UD) return ud;
        return GetParam() == IBV_QPT_UC ? uc : uc | more_for_rc;
    }

    Qp qp{device, {.type = GetParam()}};
};

INSTANTIATE_TEST_SUITE_P(, EachQpType, ::testing::Values(IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD));

TEST_P(EachQpType, TakesExactlyTheAttributesOfEachTransition) {
    const Messages unheard;
    const int rights = by_type(IBV_QP_QKEY, IBV_QP_ACCESS_FLAGS);
    const int migration = by_type(0, IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE, IBV_QP_MIN_RNR_TIMER);
    const int running = IBV_QP_CUR_STATE | rights | migration;
    step(IBV_QPS_INIT, 0);
    step(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | rights);
    step(IBV_QPS_RTR, IBV_QP_PKEY_INDEX | rights | by_type(0, IBV_QP_ALT_PATH));
    step(IBV_QPS_RTS, running);
    step(IBV_QPS_RTS, running);
    step(IBV_QPS_SQD, IBV_QP_EN_SQD_ASYNC_NOTIFY);
    step(IBV_QPS_SQD,
         IBV_QP_PKEY_INDEX | rights | migration |
             by_type(0, IBV_QP_AV,
                     IBV_QP_PORT | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                         IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_MAX_DEST_RD_ATOMIC));
    step(IBV_QPS_RTS, running);
    if (GetParam() != IBV_QPT_RC) {
        qp.perform({IBV_WR_RDMA_READ});
        ASSERT_EQ(qp.state(), IBV_QPS_SQE);
        step(IBV_QPS_RTS, IBV_QP_CUR_STATE | rights);
    }
    step(IBV_QPS_ERR, 0);
    step(IBV_QPS_RESET, 0);
    EXPECT_FALSE(is_readable(device.context->async_fd));
}

TEST_P(EachQpType, CutsPsnsTo24BitsAndKeepsItsStateUnlessToldOtherwise) {
    qp.enter(IBV_QPS_INIT);
    EXPECT_EQ(qp.try_modify({{IBV_QPS_ERR}, IBV_QP_PKEY_INDEX}), 0);
    qp.enter(IBV_QPS_RTR, qp.address());
    Transition change = qp.transition(IBV_QPS_RTS);
    change.attributes.sq_psn = 0xff123456;
    ASSERT_EQ(qp.try_modify(change), 0);
    EXPECT_EQ(qp.query().sq_psn, 0x123456);
}

TEST_P(EachQpType, RefusesWorkInResetAndHoldsSendsBackUntilRts) {
    const Buffer room(device, grh_size);
    const auto ah = create_ah(device.pd.get(), vector_to(qp.address().gid));
    const Request to_itself{.flags = 0, .to = {ah.get(), qp.qp->qp_num}};
    EXPECT_EQ(qp.try_receive(), EINVAL);
    EXPECT_EQ(qp.try_post(to_itself), EINVAL);
    qp.enter(IBV_QPS_INIT);
    qp.receive({room.all()}, 1);
    qp.post(to_itself);
    qp.enter(IBV_QPS_RTR, qp.address());
    EXPECT_THAT(completions_in(qp.cq), IsEmpty());
    qp.enter(IBV_QPS_RTS);
    EXPECT_THAT(qp.next(), Succeeded(1));
}

TEST_P(EachQpType, HoldsSendsBackInSqdAndFlushesThemInErr) {
    qp.connect(qp.address());
    qp.enter(IBV_QPS_SQD);
    qp.post({.id = 1});
    qp.receive({}, 2);
    EXPECT_THAT(completions_in(qp.cq), IsEmpty());
    qp.enter(IBV_QPS_ERR);
    EXPECT_THAT(completions_in(qp.cq),
                ElementsAre(Completed(IBV_WC_WR_FLUSH_ERR, 1), Completed(IBV_WC_WR_FLUSH_ERR, 2)));
}

TEST_P(EachQpType, AnnouncesItsFirstPacketInRtrIfItIsConnected) {
    const Qp sender(device, {.type = GetParam()});
    const Buffer room(device, grh_size);
    const auto ah = create_ah(device.pd.get(), vector_to(qp.address().gid));
    sender.connect(qp.address());
    qp.enter(IBV_QPS_INIT);
    qp.enter(IBV_QPS_RTR, sender.address());
    qp.receive({room.all()});
    sender.post({.to = {ah.get(), qp.qp->qp_num}});
    EXPECT_THAT(qp.next(), Succeeded());
    if (GetParam() != IBV_QPT_UD) {
        EXPECT_EQ(next_async_event(device).event_type, IBV_EVENT_COMM_EST);
    }
    EXPECT_FALSE(is_readable(device.context->async_fd));
}

}  // namespace
}  // namespace softhca::tests
