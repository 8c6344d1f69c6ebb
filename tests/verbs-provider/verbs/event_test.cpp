// Completion queues, their channels, and asynchronous events.
#include <fcntl.h>
#include <pthread.h>

#include <future>

#include "tests/verbs-provider/verbs/support.hpp"

namespace softhca::tests {
namespace {

using namespace std::chrono_literals;

class CqEvents : public VerbsTest {
protected:
    /// A QP in ERR completes each request within the call that posts it.
    Qp flushing_qp(int cq_entries = 16) {
        Qp qp(device, {.cq_entries = cq_entries, .channel = channel.get()});
        qp.enter(IBV_QPS_INIT);
        qp.enter(IBV_QPS_ERR);
        return qp;
    }
    static void arm(const Qp& qp, bool solicited_only = false) {
        must(ibv_req_notify_cq(qp.cq, solicited_only ? 1 : 0), "ibv_req_notify_cq");
    }
    static void raise_event(const Qp& qp) {
        arm(qp);
        qp.perform({});
    }
    /// Takes the event, if there is one.
    bool has_fired() { return is_readable(channel->fd) && next_cq_event(channel.get()) != nullptr; }
    bool fires_on_send(unsigned flags = 0) {
        pair.b.receive();
        pair.a.post({.flags = flags});
        EXPECT_THAT(pair.b.next(), Succeeded());
        return has_fired();
    }

    Handle<ibv_comp_channel> channel = own(ibv_create_comp_channel(device.context.get()));
    Pair pair{device, {}, {.channel = channel.get()}};
};

TEST_F(CqEvents, ArmingYieldsOneEvent) {
    EXPECT_FALSE(fires_on_send());
    arm(pair.b);
    arm(pair.b);
    EXPECT_TRUE(fires_on_send());
    EXPECT_FALSE(fires_on_send());
}

TEST_F(CqEvents, UnpolledCompletionFiresAtOnceAndUsesUpTheArming) {
    const Qp qp = flushing_qp();
    qp.post({});
    arm(qp);
    EXPECT_TRUE(has_fired());
    qp.post({});
    EXPECT_FALSE(has_fired());
}

TEST_F(CqEvents, PolledCompletionDoesNotFire) {
    const Qp qp = flushing_qp();
    qp.perform({});
    arm(qp);
    EXPECT_FALSE(has_fired());
}

TEST_F(CqEvents, ProgramThatArmsBeforeItPollsGetsOneEventForEachCompletion) {
    const Qp qp = flushing_qp();
    arm(qp);
    for (int id = 0; id < 3; ++id) qp.post({.id = static_cast<std::uint64_t>(id)});
    for (int id = 0; id < 3; ++id) {
        ASSERT_TRUE(has_fired());
        arm(qp);
        EXPECT_EQ(qp.next().wr_id, id);
    }
    EXPECT_FALSE(has_fired());
}

TEST_F(CqEvents, SolicitedOnlyFiresAtOnceOnlyForAnUnpolledSolicitedCompletionOrError) {
    const auto deliver = [&](unsigned flags) {
        pair.b.receive();
        ASSERT_THAT(pair.a.perform({.flags = IBV_SEND_SIGNALED | flags}), Succeeded());
        pair.b.query();  // waits until the QP has published the completion
    };
    deliver(0);
    arm(pair.b, true);
    EXPECT_FALSE(has_fired());
    arm(pair.b);
    EXPECT_TRUE(has_fired());

    deliver(IBV_SEND_SOLICITED);
    deliver(0);
    arm(pair.b, true);
    EXPECT_TRUE(has_fired());

    const Qp failed = flushing_qp();
    failed.post({});
    arm(failed, true);
    EXPECT_TRUE(has_fired());
}

TEST_F(CqEvents, SolicitedOnlyFiresOnTheSolicitedBitOrAnError) {
    arm(pair.b, true);
    EXPECT_FALSE(fires_on_send());
    EXPECT_TRUE(fires_on_send(IBV_SEND_SOLICITED));
    arm(pair.b, true);
    pair.b.receive();
    pair.b.enter(IBV_QPS_ERR);
    EXPECT_TRUE(has_fired());
}

TEST_F(CqEvents, RearmingWidensButDoesNotNarrow) {
    for (const bool narrow_first : {true, false}) {
        arm(pair.b, narrow_first);
        arm(pair.b, !narrow_first);
        EXPECT_TRUE(fires_on_send());
    }
}

TEST_F(CqEvents, EmptyDescriptorsAreNotReadableAndCanBeNonBlocking) {
    const auto unused = own(ibv_create_comp_channel(device.context.get()));
    for (const int descriptor : {channel->fd, unused->fd, device.context->async_fd}) {
        EXPECT_FALSE(is_readable(descriptor));
        fcntl(descriptor, F_SETFL, O_NONBLOCK);
    }
    ibv_cq* cq = nullptr;
    void* context = nullptr;
    EXPECT_EQ(ibv_get_cq_event(channel.get(), &cq, &context), -1);
    EXPECT_EQ(errno, EAGAIN);
    ibv_async_event event{};
    EXPECT_EQ(ibv_get_async_event(device.context.get(), &event), -1);
    EXPECT_EQ(errno, EAGAIN);
}

TEST_F(CqEvents, MoreThanAPipeHoldsArriveInOrderOnASharedChannel) {
    const Qp even = flushing_qp(), odd = flushing_qp();
    const int count = fcntl(channel->fd, F_GETPIPE_SZ) / 8 + 1000;
    for (int i = 0; i < count; ++i) raise_event(i % 2 == 0 ? even : odd);
    for (int i = 0; i < count; ++i) {
        ASSERT_EQ(next_cq_event(channel.get()), (i % 2 == 0 ? even : odd).cq);
    }
    EXPECT_FALSE(has_fired());
}

TEST_F(CqEvents, DestructionWithdrawsOnlyItsOwnUnreadEvents) {
    const Qp staying = flushing_qp();
    {
        const Qp going = flushing_qp();
        for (const Qp* qp : {&going, &staying, &going}) raise_event(*qp);
    }
    EXPECT_EQ(next_cq_event(channel.get()), staying.cq);
    EXPECT_FALSE(has_fired());
}

TEST_F(CqEvents, DestructionWaitsForTheAcknowledgementAndHoldsUpNothingElse) {
    Qp qp = flushing_qp();
    raise_event(qp);
    ibv_cq* cq = nullptr;
    void* context = nullptr;
    ASSERT_EQ(ibv_get_cq_event(channel.get(), &cq, &context), 0);
    qp.qp.reset();
    const auto destroyed = std::async(std::launch::async, [&] { qp.own_cq.reset(); });
    EXPECT_EQ(destroyed.wait_for(30ms), std::future_status::timeout);
    const Buffer buffer(device, 8);
    EXPECT_THAT(pair.a.perform({IBV_WR_RDMA_READ, {buffer.all()}, buffer.remote()}), Succeeded());
    ibv_ack_cq_events(cq, 1);
}

TEST_F(CqEvents, BlockedReaderCanBeCancelled) {
    const auto read = [](void* from) -> void* {
        static ibv_cq* cq = nullptr;
        static void* context = nullptr;
        ibv_get_cq_event(static_cast<ibv_comp_channel*>(from), &cq, &context);
        return nullptr;
    };
    pthread_t reader{};
    ASSERT_EQ(pthread_create(&reader, nullptr, read, channel.get()), 0);
    EXPECT_FALSE(fires_on_send());
    pthread_cancel(reader);
    void* result = nullptr;
    pthread_join(reader, &result);
    EXPECT_EQ(result, PTHREAD_CANCELED);
    arm(pair.b);
    EXPECT_TRUE(fires_on_send());
}

using CqSize = CqEvents;

TEST_F(CqSize, AllItsEntriesAreUsable) {
    const Qp qp = flushing_qp(5);
    for (int id = 0; id < qp.cq->cqe; ++id) qp.receive({}, id);
    for (int id = 0; id < 3 * qp.cq->cqe; ++id) {
        ASSERT_EQ(qp.next().wr_id, id);
        qp.receive({}, id + qp.cq->cqe);
    }
    EXPECT_FALSE(is_readable(device.context->async_fd));
}

TEST_F(CqSize, OverrunRaisesCqErrorAndIsFatalToTheQp) {
    const Pair small(device, {.cq_entries = 2}, {});
    const Messages messages;
    for (int i = 0; i <= small.a.cq->cqe; ++i) small.a.post({IBV_WR_RDMA_WRITE});
    const ibv_async_event overrun = next_async_event(device);
    EXPECT_EQ(overrun.event_type, IBV_EVENT_CQ_ERR);
    EXPECT_EQ(overrun.element.cq, small.a.cq);
    EXPECT_EQ(next_async_event(device).event_type, IBV_EVENT_QP_FATAL);
    EXPECT_EQ(small.a.state(), IBV_QPS_ERR);
    EXPECT_THAT(messages.lines(),
                ElementsAre(HasSubstr("entries has overrun"), HasSubstr("is in error")));
}

class AsyncEvents : public CqEvents {
protected:
    AsyncEvents() {
        const Buffer buffer(device, 8);
        pair.a.perform({IBV_WR_RDMA_WRITE, {buffer.all()}, {}});
    }
};

TEST_F(AsyncEvents, UnreadOneGoesWithItsQp) {
    ASSERT_TRUE(is_readable(device.context->async_fd));
    pair.b.qp.reset();
    EXPECT_FALSE(is_readable(device.context->async_fd));
}

TEST_F(AsyncEvents, DeliveredOneKeepsItsQpUntilAcknowledged) {
    ibv_async_event event{};
    ASSERT_EQ(ibv_get_async_event(device.context.get(), &event), 0);
    const auto destroyed = std::async(std::launch::async, [&] { pair.b.qp.reset(); });
    EXPECT_EQ(destroyed.wait_for(30ms), std::future_status::timeout);
    ibv_ack_async_event(&event);
}

}  // namespace
}  // namespace softhca::tests
