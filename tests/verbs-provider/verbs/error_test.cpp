// What goes wrong on a reliable connection: the status at each end, the event, and what is printed.
#include "tests/verbs-provider/verbs/support.hpp"

namespace softhca::tests {
namespace {

class RcError : public VerbsTest {
protected:
    RcError() { source.fill(); }
    ~RcError() override { EXPECT_TRUE(target.is_zero()); }

    /// The request fails although unsignaled, and the one behind it is flushed.
    static void expect_failure(const Qp& qp, Request request, ibv_wc_status status) {
        request.flags = 0;
        qp.post(request);
        qp.post({.opcode = IBV_WR_RDMA_WRITE, .id = 1});
        EXPECT_THAT(qp.next(), Completed(status));
        EXPECT_EQ(qp.state(), IBV_QPS_ERR);
        EXPECT_THAT(qp.next(), Completed(IBV_WC_WR_FLUSH_ERR, 1));
    }

    /// Only the requester fails.
    void expect_local(const Request& request, ibv_wc_status status, const std::string& cause,
                      const QpOptions& options = {}) {
        const Pair pair(device, options);
        const Messages messages;
        expect_failure(pair.a, request, status);
        EXPECT_EQ(pair.b.state(), IBV_QPS_RTS);
        EXPECT_THAT(messages.lines(), ElementsAre(HasSubstr(cause)));
    }

    /// The responder reports by event. Each end prints the cause.
    void expect_refusal(const Request& request, ibv_wc_status status, const std::string& cause,
                        const QpOptions& responder = {}) {
        const Pair pair(device, {}, responder);
        const Messages messages;
        expect_failure(pair.a, request, status);
        const ibv_async_event event = next_async_event(device);
        EXPECT_EQ(event.event_type,
                  status == IBV_WC_REM_ACCESS_ERR ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR);
        EXPECT_EQ(event.element.qp, pair.b.qp.get());
        EXPECT_EQ(pair.b.state(), IBV_QPS_ERR);
        EXPECT_THAT(messages.lines(), ElementsAre(HasSubstr(cause), HasSubstr(cause)));
    }

    /// The responder reports through its receive.
    void expect_failed_receive(const Request& request, const ibv_sge& buffer, ibv_wc_status sent,
                               ibv_wc_status received, const std::string& cause) {
        const Pair pair(device);
        const Messages messages;
        pair.b.receive({buffer});
        expect_failure(pair.a, request, sent);
        EXPECT_THAT(pair.b.next(), Completed(received));
        EXPECT_EQ(pair.b.state(), IBV_QPS_ERR);
        EXPECT_FALSE(is_readable(device.context->async_fd));
        EXPECT_THAT(messages.lines(), ElementsAre(HasSubstr(cause), HasSubstr("the peer")));
    }

    Request write_to(Remote remote) const { return {IBV_WR_RDMA_WRITE, {source.all()}, remote}; }
    Request add_to(Remote remote, std::size_t length = 8) const {
        return {IBV_WR_ATOMIC_FETCH_AND_ADD, {source.part(0, length)}, remote, 0, 0, 0, 1};
    }

    Buffer source{device, 4096};
    Buffer target{device, 4096};
};

TEST_F(RcError, NoReceiveUsesUpRnrRetries) {
    expect_local({}, IBV_WC_RNR_RETRY_EXC_ERR, "no receive posted", {.rnr_retries = 2});
}

TEST_F(RcError, SilentPeerUsesUpRetries) {
    const Qp lonely(device, impatient), unready(device);
    lonely.connect(unready.address());
    const Messages messages;
    expect_failure(lonely, write_to(target.remote()), IBV_WC_RETRY_EXC_ERR);
    EXPECT_THAT(messages.lines(), ElementsAre(HasSubstr("is in RESET")));
}

TEST_F(RcError, PsnAheadUsesUpRetries) {
    const Qp a(device, impatient), b(device);
    b.connect(a.address());
    a.enter(IBV_QPS_INIT);
    a.enter(IBV_QPS_RTR, b.address());
    Transition ahead = a.transition(IBV_QPS_RTS);
    ahead.attributes.sq_psn += 5;
    ASSERT_EQ(a.try_modify(ahead), 0);
    expect_failure(a, write_to(target.remote()), IBV_WC_RETRY_EXC_ERR);
    EXPECT_EQ(b.state(), IBV_QPS_RTS);
}

TEST_F(RcError, OperationDisabledOnTheQpIsAnInvalidRequest) {
    constexpr QpOptions closed{.access = 0};
    expect_refusal(write_to(target.remote()), IBV_WC_REM_INV_REQ_ERR, "REMOTE_WRITE", closed);
    expect_refusal(add_to(target.remote()), IBV_WC_REM_INV_REQ_ERR, "REMOTE_ATOMIC", closed);
    expect_refusal({IBV_WR_RDMA_READ, {target.all()}, source.remote()}, IBV_WC_REM_INV_REQ_ERR,
                   "REMOTE_READ", closed);
}

TEST_F(RcError, MisalignedAtomicIsAnInvalidRequest) {
    expect_refusal(add_to(target.remote(4)), IBV_WC_REM_INV_REQ_ERR, "multiple of 8");
}

TEST_F(RcError, ReadBeyondTheRespondersResourcesIsAnInvalidRequest) {
    expect_refusal({IBV_WR_RDMA_READ, {target.all()}, source.remote()}, IBV_WC_REM_INV_REQ_ERR,
                   "max_dest_rd_atomic", {.rd_atomic = 0});
}

TEST_F(RcError, DifferentMtusAreAnInvalidRequest) {
    expect_refusal(write_to(target.remote()), IBV_WC_REM_INV_REQ_ERR, "MTU", {.mtu = IBV_MTU_256});
}

TEST_F(RcError, ReceiveThatIsTooSmallFailsBothEnds) {
    expect_failed_receive({IBV_WR_SEND, {source.part(0, 101)}}, target.part(0, 100),
                          IBV_WC_REM_INV_REQ_ERR, IBV_WC_LOC_LEN_ERR, "longer than its receive");
}

TEST_F(RcError, ReceiveOutsideItsRegionFailsBothEnds) {
    expect_failed_receive({IBV_WR_SEND, {source.all()}}, target.part(1, 4096), IBV_WC_REM_OP_ERR,
                          IBV_WC_LOC_PROT_ERR, "end 1 byte past the region");
}

TEST_F(RcError, WriteWithImmediateAndABadKeyFailsTheReceive) {
    expect_failed_receive({IBV_WR_RDMA_WRITE_WITH_IMM, {source.part(0, 8)}, {}}, target.all(),
                          IBV_WC_REM_ACCESS_ERR, IBV_WC_LOC_ACCESS_ERR, "no region has the key");
}

TEST_F(RcError, RangePastTheRegionTouchesNothing) {
    expect_refusal(write_to(target.remote(1)), IBV_WC_REM_ACCESS_ERR, "end 1 byte past the region");
    expect_refusal(write_to({~0ULL - 8, target.mr->rkey}), IBV_WC_REM_ACCESS_ERR,
                   "bytes past the region");
}

TEST_F(RcError, BadLocalEntryFailsBeforeAnythingIsSent) {
    expect_local({IBV_WR_RDMA_WRITE, {source.part(0, 2048), source.part(4095, 2)}, target.remote()},
                 IBV_WC_LOC_PROT_ERR, "end 1 byte past the region");
}

TEST_F(RcError, OverlongMessageOrAtomicIsALengthError) {
    expect_local({IBV_WR_SEND, {source.part(0, (1U << 30) + 1)}}, IBV_WC_LOC_LEN_ERR, "longer");
    expect_local(add_to(target.remote(), 4), IBV_WC_LOC_LEN_ERR, "8 bytes");
}

TEST_F(RcError, OpcodeThatRcLacksFailsInItsCompletion) {
    expect_local({IBV_WR_TSO}, IBV_WC_LOC_QP_OP_ERR, "no such operation");
}

using Keys = RcError;

TEST_F(Keys, LocalAndRemoteOnesDoNotStandInForEachOther) {
    expect_refusal(write_to({target.remote().address, target.mr->lkey}), IBV_WC_REM_ACCESS_ERR,
                   "is an lkey, not an rkey");
    Request request = write_to(target.remote());
    request.local[0].lkey = source.mr->rkey;
    expect_local(request, IBV_WC_LOC_PROT_ERR, "is an rkey, not an lkey");
}

TEST_F(Keys, WorkOnlyInTheirOwnPd) {
    const auto other = own(ibv_alloc_pd(device.context.get()));
    const Buffer foreign(other.get(), 4096);
    expect_refusal(write_to(foreign.remote()), IBV_WC_REM_ACCESS_ERR, "another PD");
    expect_local({IBV_WR_SEND, {foreign.all()}}, IBV_WC_LOC_PROT_ERR, "another PD");
    EXPECT_TRUE(foreign.is_zero());
}

TEST_F(Keys, GrantOnlyTheRightsAskedFor) {
    const Buffer sealed(device, 4096, 0);
    expect_refusal(write_to(sealed.remote()), IBV_WC_REM_ACCESS_ERR, "REMOTE_WRITE");
    expect_refusal(add_to(sealed.remote()), IBV_WC_REM_ACCESS_ERR, "REMOTE_ATOMIC");
    expect_refusal({IBV_WR_RDMA_READ, {target.all()}, sealed.remote()}, IBV_WC_REM_ACCESS_ERR,
                   "REMOTE_READ");
    expect_local({IBV_WR_RDMA_READ, {sealed.all()}, source.remote()}, IBV_WC_LOC_PROT_ERR,
                 "LOCAL_WRITE");
    EXPECT_TRUE(sealed.is_zero());
}

TEST_F(Keys, StayDeadWhenTheMemoryIsRegisteredAgain) {
    const Remote stale = target.remote();
    target.mr.reset();
    target.mr = own(ibv_reg_mr(device.pd.get(), target.bytes.data(), 4096, full_access));
    expect_refusal(write_to(stale), IBV_WC_REM_ACCESS_ERR, "no region has the key");
}

TEST_F(Keys, AllSurviveTheGrowthOfTheirTable) {
    const Pair pair(device);
    std::vector<Buffer> many;
    while (many.size() < 300) many.emplace_back(device, 8);
    for (const Buffer& each : many) {
        ASSERT_THAT(pair.a.perform({IBV_WR_RDMA_READ, {each.all()}, each.remote()}), Succeeded());
    }
}

TEST_F(Keys, DeregistrationUnderTrafficEndsAllAccess) {
    const Pair pair(device);
    const Buffer plenty(device, 1 << 20);
    Buffer doomed(device, 1 << 20);
    const Request write{IBV_WR_RDMA_WRITE, {plenty.all()}, doomed.remote()};
    for (int i = 0; i < 32; ++i) pair.a.post(write);
    ASSERT_THAT(pair.a.next(), Succeeded());

    doomed.mr.reset();
    doomed.fill();
    const Data afterwards = doomed.bytes;
    pair.a.post(write);
    ibv_wc completion = pair.a.next();
    while (completion.status == IBV_WC_SUCCESS) completion = pair.a.next();
    EXPECT_THAT(completion, Completed(IBV_WC_REM_ACCESS_ERR));
    EXPECT_TRUE(doomed.bytes == afterwards);
}

}  // namespace
}  // namespace softhca::tests
