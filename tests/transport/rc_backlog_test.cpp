// The ACK time-out on a link that delays frames, and knows it.

#include "tests/transport/rc_pair.hpp"

namespace softhca::transport {
namespace {

/// Tells A what the test has set. Positions count A's frames.
struct ScriptedBacklog final : LinkBacklog {
    void mark_sent_frames() override { marked = sent(); }
    bool delays_answer() override { return answer_waits || marked + unread > sent(); }

    std::function<std::size_t()> sent;
    std::size_t marked = 0;
    std::size_t unread = 0;  ///< of the latest frames
    bool answer_waits = false;
};

class RcBacklog : public RcPair {
protected:
    RcBacklog() {
        link.sent = [this] { return sent_by(a).size(); };
        a.backlog = &link;
    }

    /// Runs for `length`, in which A always has responses on the link.
    void keep_a_responding(Duration length) {
        link.unread = 1;
        const Sge source = full_buffer(a, 8), target = empty_buffer(b, 8);
        for (const Time end = network.now() + length; network.now() < end;) {
            b.post({.operation = Operation::read,
                    .remote_key = source.key,
                    .remote_address = source.address},
                   {target});
            network.run_for(timeout / 8);
        }
    }

    /// With no retry to spare, A must outlast the delay and then notice that B is silent.
    void expect_failure_only_after(const std::function<void()>& end_delay) {
        network.run_for(20 * timeout);
        EXPECT_THAT(a.completions(), IsEmpty());
        end_delay();
        network.run_for(timeout);
        EXPECT_THAT(statuses(a.completions()), ElementsAre(Status::retry_exceeded));
    }

    ScriptedBacklog link;
};

TEST_F(RcBacklog, ALostRequestIsResentOnTimeWhileTheQpKeepsResponding) {
    network.drop_first(Opcode::write_only);
    write(8);
    keep_a_responding(timeout + timeout / 8);
    EXPECT_THAT(statuses(a.completions()), successes(1));
}

TEST_F(RcBacklog, SoIsALostReadThatAnotherWaitsFor) {
    network.drop_first(Opcode::read_request);
    read(full_buffer(b, 8));
    read(full_buffer(b, 8));
    network.run_for(round_trip);
    keep_a_responding(timeout + timeout / 8);
    EXPECT_THAT(statuses(a.completions()), successes(2));
}

TEST_F(RcBacklog, LaterRequestsDoNotPutOffTheTimeOutOfTheOldest) {
    a.attributes.retry_count = 0;
    network.detach(b);
    link.unread = 1;
    for (int i = 0; i < 9; ++i) {
        write(8);
        network.run_for(timeout / 8);
    }
    ASSERT_FALSE(a.completions().empty());
    EXPECT_EQ(a.completions().front().status, Status::retry_exceeded);
}

TEST_F(RcBacklog, ARequestThatThePeerHasNotReadUsesUpNoRetry) {
    a.attributes.retry_count = 0;
    network.detach(b);
    link.unread = 1;
    write(8);
    expect_failure_only_after([&] { link.unread = 0; });
}

TEST_F(RcBacklog, NorDoesAnAnswerThatWaitsForRoom) {
    a.attributes.retry_count = 0;
    network.detach(b);
    link.answer_waits = true;
    read(full_buffer(b, 8));
    expect_failure_only_after([&] { link.answer_waits = false; });
}

TEST_F(RcBacklog, NorDoesAMessageWhoseFirstPacketThatAsksForAnAnswerWaitsForRoom) {
    a.attributes.retry_count = 0;
    connect(Psn(0x101));
    network.conditions.max_in_flight = 2;
    network.conditions.latency = 100 * timeout;
    write(4096);
    network.run_for(20 * timeout);
    EXPECT_THAT(a.completions(), IsEmpty());
    network.run_until_idle();
    EXPECT_THAT(statuses(a.completions()), ElementsAre(Status::retry_exceeded));
}

TEST_F(RcBacklog, AFrameThatIsKnownToBeOnItsWayIsNotResentEarly) {
    a.attributes.is_lossy = true;
    connect(Psn(0x100));
    network.detach(b);
    link.unread = 1;
    write(8);
    network.run_for(timeout);
    EXPECT_EQ(trace(a), "0a@100");
}

TEST_F(RcBacklog, AnIdleQpHasNoTimeOutToExtend) {
    write(8);
    network.run_for(round_trip);
    link.answer_waits = true;
    a.tick(network.now());
    EXPECT_EQ(a.next_tick(), never);
    EXPECT_FALSE(a.endpoint().wants_to_transmit());
}

}  // namespace
}  // namespace softhca::transport
