#include "tests/transport/rc_pair.hpp"

namespace softhca::transport {
namespace {

class RcError : public RcPair {
protected:
    /// A's only request fails with this status, and takes one posted behind it along.
    void expect_a_fails(Status status) {
        write(8);
        network.run_until_idle();
        EXPECT_THAT(statuses(a.completions()), ElementsAre(status, Status::flushed));
        ASSERT_EQ(a.failures().size(), 1);
        EXPECT_EQ(a.failures()[0].status, status);
    }

    void expect_b_refuses(std::uint8_t syndrome, FailureEvent event,
                          const Statuses& receives = {}) {
        network.run_until_idle();
        ASSERT_EQ(b.failures().size(), 1);
        EXPECT_EQ(b.failures()[0].event, event);
        EXPECT_EQ(sent_by(b).back().packet.syndrome, syndrome);
        EXPECT_EQ(statuses(b.received()), receives);
    }

    void expect_invalid_request() {
        expect_a_fails(Status::remote_invalid_request);
        expect_b_refuses(0x61, FailureEvent::invalid_request);
    }

    void expect_access_violation() {
        expect_a_fails(Status::remote_access_error);
        expect_b_refuses(0x62, FailureEvent::access_violation);
    }

    void expect_nothing_sent(Status status) {
        expect_a_fails(status);
        EXPECT_EQ(trace(a), "");
    }
};

class RcTargetError : public RcError, public testing::WithParamInterface<Operation> {
protected:
    void TearDown() override {
        EXPECT_EQ(contents(local), pattern(size));
        EXPECT_EQ(contents(target), zeros(size));
    }

    const Operation operation = GetParam();
    const std::uint32_t size = is_atomic(operation) ? atomic_size : 3000;
    const Sge local = full_buffer(a, size);
    Sge target = empty_buffer(b, size);
};

INSTANTIATE_TEST_SUITE_P(All, RcTargetError,
                         testing::Values(Operation::write, Operation::read, Operation::fetch_add),
                         [](const auto& test) {
                             if (is_atomic(test.param)) return "Atomic";
                             return test.param == Operation::read ? "Read" : "Write";
                         });

TEST_P(RcTargetError, UnknownKey) {
    post(operation, {local}, with_bad_key(target));
    expect_access_violation();
}

TEST_P(RcTargetError, RangeThatEndsPastTheRegion) {
    post(operation, {local}, target.part(8, size));
    expect_access_violation();
}

TEST_P(RcTargetError, RegionWithoutTheRight) {
    target = empty_buffer(b, size,
                          {.remote_read = operation != Operation::read,
                           .remote_write = operation != Operation::write,
                           .remote_atomic = !is_atomic(operation)});
    post(operation, {local}, target);
    expect_access_violation();
}

TEST_P(RcTargetError, QpWithoutTheRight) {
    b.attributes.allows_read = operation != Operation::read;
    b.attributes.allows_write = operation != Operation::write;
    b.attributes.allows_atomic = !is_atomic(operation);
    post(operation, {local}, target);
    expect_invalid_request();
}

TEST_F(RcError, WriteWithImmediateAndABadKeyIsReportedThroughItsReceive) {
    post_receive(8);
    post_receive(8);
    post(Operation::write, {full_buffer(a, 8)}, with_bad_key({}), {.extra = Extra::immediate});
    expect_a_fails(Status::remote_access_error);
    expect_b_refuses(0x62, FailureEvent::none, {Status::local_access_error, Status::flushed});
}

TEST_F(RcError, SendWithInvalidateNamesNoKeyThatCanBeInvalidated) {
    post_receive(8);
    forge(a, {.opcode = Opcode::send_only_invalidate, .psn = Psn(0x100), .immediate = 1},
          pattern(8));
    expect_b_refuses(0x62, FailureEvent::none, {Status::local_access_error});
}

TEST_F(RcError, AtomicAlignmentIsCheckedBeforeTheKey) {
    fetch_add(with_bad_key(empty_buffer(b, 16).part(4, 8)), 1);
    expect_invalid_request();
}

TEST_F(RcError, ReceiveOneByteTooSmall) {
    const Sge buffer = empty_buffer(b, 2000);
    b.post_receive(0, {buffer.part(0, 1999)});
    send(2000);
    expect_a_fails(Status::remote_invalid_request);
    expect_b_refuses(0x61, FailureEvent::none, {Status::local_length_error});
    EXPECT_EQ(bytes_at(buffer).back(), 0);
}

TEST_F(RcError, ReceiveWithAnUnwritableEntryIsNotTouchedAtAll) {
    const Sge valid = empty_buffer(b, 1500);
    b.post_receive(0, {valid, empty_buffer(b, 500, {.local_write = false})});
    send(2000);
    expect_a_fails(Status::remote_operation_error);
    expect_b_refuses(0x63, FailureEvent::none, {Status::local_protection_error});
    EXPECT_EQ(contents(valid), zeros(1500));
}

TEST_F(RcError, MoreReadsThanTheResponderAllows) {
    a.attributes.max_rd_atomic = 2;
    const Sge first = read(full_buffer(b, 2000));
    read(full_buffer(b, 8));
    expect_b_refuses(0x61, FailureEvent::invalid_request);
    EXPECT_EQ(trace(b), "0d@100 0f@101 NAK-61@102");
    EXPECT_THAT(statuses(a.completions()),
                ElementsAre(Status::success, Status::remote_invalid_request));
    EXPECT_EQ(contents(first), pattern(2000));
}

TEST_F(RcError, WriteWithAnotherPathMtu) {
    a.attributes.mtu = 512;
    write(2000);
    expect_invalid_request();
}

TEST_F(RcError, ReadWithAnotherPathMtu) {
    a.attributes.mtu = 2048;
    read(full_buffer(b, 2000));
    expect_a_fails(Status::bad_response);
}

TEST_F(RcError, MiddleWithoutAFirst) {
    forge(a, {.opcode = Opcode::send_middle, .psn = Psn(0x100)}, pattern(1024));
    expect_b_refuses(0x61, FailureEvent::invalid_request);
}

TEST_F(RcError, ReadInsideASendFailsTheReceiveInUse) {
    post_receive(2000);
    forge(a, {.opcode = Opcode::send_first, .psn = Psn(0x100)}, pattern(1024));
    forge(a, {.opcode = Opcode::read_request, .psn = Psn(0x101)});
    expect_b_refuses(0x61, FailureEvent::none, {Status::remote_invalid_request});
}

TEST_F(RcError, WriteThatCarriesMoreThanItAnnounces) {
    const Sge target = empty_buffer(b, 64);
    forge(a, {.opcode = Opcode::write_only, .psn = Psn(0x100), .remote = target.part(0, 8)},
          pattern(64));
    expect_b_refuses(0x61, FailureEvent::invalid_request);
    EXPECT_EQ(contents(target), zeros(64));
}

TEST_F(RcError, BadLocalKeyOfAShortSend) {
    post(Operation::send, {with_bad_key(full_buffer(a, 8))});
    expect_nothing_sent(Status::local_protection_error);
}

TEST_F(RcError, BadLocalKeyAtTheEndOfALongSend) {
    post(Operation::send, {full_buffer(a, 3000), with_bad_key(full_buffer(a, 8))});
    expect_nothing_sent(Status::local_protection_error);
}

TEST_F(RcError, MessageTooLong) {
    post(Operation::send, {{.length = max_message_size}, {.length = 1}});
    expect_nothing_sent(Status::local_length_error);
}

TEST_F(RcError, LengthsThatOverflow32Bits) {
    post(Operation::read, {{.length = 0x80000000}, {.length = 0x80000008}});
    expect_nothing_sent(Status::local_length_error);
}

TEST_F(RcError, AtomicWithABufferOfAnotherSize) {
    post(Operation::fetch_add, {empty_buffer(a, 16)}, empty_buffer(b, 8));
    expect_nothing_sent(Status::local_length_error);
}

TEST_F(RcError, UnsupportedOperation) {
    post(Operation::unsupported, {});
    expect_nothing_sent(Status::local_operation_error);
}

TEST_F(RcError, AtomicHasRunByTheTimeItsLocalBufferIsChecked) {
    const Sge counter = empty_buffer(b, 8);
    post(Operation::fetch_add, {empty_buffer(a, 8, {.local_write = false})}, counter,
         {.operands = {5}});
    expect_a_fails(Status::local_protection_error);
    EXPECT_EQ(value_at(counter), 5);
    EXPECT_THAT(b.failures(), IsEmpty());
}

TEST_F(RcError, ARemoteErrorOfAReadWinsOverALocalOne) {
    post(Operation::read, {with_bad_key(empty_buffer(a, 8))}, with_bad_key({}));
    expect_access_violation();
}

TEST_F(RcError, ResponseOfTheWrongKind) {
    network.detach(b);
    read(full_buffer(b, 8));
    forge(b, {.opcode = Opcode::atomic_acknowledge, .psn = Psn(0x100)});
    expect_a_fails(Status::bad_response);
}

TEST_F(RcError, SourceDeregisteredInTheMiddleOfAWrite) {
    network.conditions.max_in_flight = 1;
    const Sge source = full_buffer(a, 8000);
    post(Operation::write, {source}, empty_buffer(b, 8000));
    network.after(3us, [&] { a.regions.deregister(source); });
    expect_a_fails(Status::local_protection_error);
}

TEST_F(RcError, TargetDeregisteredInTheMiddleOfAWrite) {
    network.conditions.max_in_flight = 1;
    const Sge target = empty_buffer(b, 8000);
    post(Operation::write, {full_buffer(a, 8000)}, target);
    network.after(2500ns, [&] { b.regions.deregister(target); });
    expect_access_violation();
    EXPECT_EQ(contents(target.part(2048, 5952)), zeros(5952));
}

TEST_F(RcError, SourceDeregisteredInTheMiddleOfARead) {
    network.conditions.max_in_flight = 1;
    const Sge source = full_buffer(b, 8000);
    read(source);
    network.after(2500ns, [&] { b.regions.deregister(source); });
    expect_access_violation();
    EXPECT_EQ(trace(b), "0d@100 0e@101 NAK-62@102");
}

TEST_F(RcError, AQpFailsOnceEvenIfAnAnswerThatItStillOwesBecomesUnreadable) {
    network.conditions.max_in_flight = 1;
    const Sge source = full_buffer(b, 8000);
    read(source);
    post(Operation::write, {full_buffer(a, 8)}, with_bad_key({}));
    network.after(3500ns, [&] { b.regions.deregister(source); });
    expect_b_refuses(0x62, FailureEvent::access_violation);
    EXPECT_THAT(statuses(a.completions()),
                ElementsAre(Status::remote_access_error, Status::flushed));
}

TEST_F(RcError, ALocalErrorWaitsItsTurnAndCompletesEvenIfUnsignalled) {
    network.drop_first(Opcode::write_only);
    write(8);
    a.post({.id = 1}, {with_bad_key(full_buffer(a, 8))});
    a.post({.id = 2}, {});
    network.run_until_idle();
    a.post({.id = 3}, {});
    ASSERT_THAT(statuses(a.completions()),
                ElementsAre(Status::success, Status::local_protection_error, Status::flushed,
                            Status::flushed));
    for (std::size_t i = 0; i < 4; ++i) EXPECT_EQ(a.completions()[i].id, i);
    EXPECT_EQ(trace(a), "0a@100 0a@100");
}

TEST_F(RcError, MovingToErrorFlushesBothQueuesWithTheReceiveInUseFirst) {
    network.conditions.max_in_flight = 1;
    post_receive(8000);
    post_receive(8);
    send(8000);
    network.run_for(3us);
    b.move_to_error();
    ASSERT_THAT(statuses(b.received()), ElementsAre(Status::flushed, Status::flushed));
    EXPECT_EQ(b.received()[0].id, 0);
    EXPECT_THAT(b.failures(), IsEmpty());
    expect_a_fails(Status::retry_exceeded);
}

TEST_F(RcError, AnAckThatIsOwedStillLeavesAQpInError) {
    post_receive(8);
    send(8);
    network.run_for(0ns);
    network.after(network.conditions.latency, [&] { b.move_to_error(); });
    network.run_until_idle();
    EXPECT_EQ(statuses(b.received()), successes(1));
    EXPECT_EQ(statuses(a.completions()), successes(1));
}

TEST_F(RcError, ASendThatWasReceivedSucceedsEvenIfAReadBehindItIsCutOff) {
    post_receive(8);
    send(8);
    read(full_buffer(b, 8));
    network.run_for(0ns);
    network.after(network.conditions.latency, [&] { b.move_to_error(); });
    network.run_until_idle();
    EXPECT_EQ(statuses(b.received()), successes(1));
    EXPECT_THAT(statuses(a.completions()), ElementsAre(Status::success, Status::retry_exceeded));
}

}  // namespace
}  // namespace softhca::transport
