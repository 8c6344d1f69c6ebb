#include "tests/transport/rc_pair.hpp"

namespace softhca::transport {
namespace {

using RcRecovery = RcPair;
using RcTimeout = RcPair;
using RcNotReady = RcPair;
using RcDuplicate = RcPair;

TEST_F(RcRecovery, AGapGetsOneNakAndTheRequesterGoesBackAtOnce) {
    network.apply_to_first(Opcode::send_middle, FrameOutcome::corrupted);
    network.conditions.max_in_flight = 3;
    const Sge buffer = post_receive(5000);
    send(5000);
    network.run_for(timeout / 2);
    EXPECT_EQ(trace(b), "NAK-60@101 ACK@104");
    EXPECT_EQ(contents(buffer), pattern(5000));
    EXPECT_EQ(statuses(a.completions()), successes(1));
}

TEST_F(RcRecovery, ANakAcknowledgesWhatCameBeforeItAndUsesARetry) {
    a.attributes.retry_count = 0;
    network.drop_first(Opcode::write_only, Psn(0x101));
    for (int i = 0; i < 3; ++i) write(8);
    network.run_for(round_trip);
    EXPECT_EQ(trace(b), "NAK-60@101");
    EXPECT_THAT(statuses(a.completions()),
                ElementsAre(Status::success, Status::retry_exceeded, Status::flushed));
    EXPECT_THAT(b.failures(), IsEmpty());
}

TEST_F(RcRecovery, ALaterAckCoversALostOne) {
    network.drop_first(Opcode::acknowledge);
    write(8);
    network.run_for(round_trip);
    write(8);
    network.run_until_idle();
    EXPECT_EQ(trace(a), "0a@100 0a@101");
    EXPECT_EQ(statuses(a.completions()), successes(2));
}

TEST_F(RcRecovery, AReadResumesAtItsGapAndOneLossCostsOneRetry) {
    a.attributes.retry_count = 1;
    network.drop_first(Opcode::read_response_middle);
    const Sge source = full_buffer(b, 4500);
    const Sge fetched = read(source);
    network.run_for(2 * round_trip);

    EXPECT_EQ(trace(a), "0c@100 0c@101");
    EXPECT_EQ(sent_by(a).back().packet.remote, source.part(1024, 3476));
    EXPECT_EQ(trace(b), "0d@100 0e@101 0e@102 0e@103 0f@104 0d@101 0e@102 0e@103 0f@104");
    EXPECT_EQ(contents(fetched), pattern(4500));
    EXPECT_EQ(statuses(a.completions()), successes(1));
}

TEST_F(RcRecovery, AResumedReadMayContinueTheOriginalOpcodesAsSoftRoceDoes) {
    network.script([](Packet& packet) {
        if (opcodes::read_responses.contains(packet.opcode) && packet.psn != Psn(0x100)) {
            packet.opcode = packet.psn == Psn(0x104) ? Opcode::read_response_last
                                                     : Opcode::read_response_middle;
        }
        return FrameOutcome::delivered;
    });
    network.drop_first(Opcode::read_response_middle);
    network.drop_first(Opcode::read_response_last, 2);
    const Sge fetched = read(full_buffer(b, 4500));
    network.run_until_idle();

    EXPECT_EQ(trace(b), "0d@100 0e@101 0e@102 0e@103 0f@104 0e@101 0e@102 0e@103 0f@104 0f@104");
    EXPECT_EQ(contents(fetched), pattern(4500));
    EXPECT_EQ(statuses(a.completions()), successes(1));
}

TEST_F(RcRecovery, AnAckIsNoSubstituteForMissingData) {
    network.drop_first(Opcode::read_response_only);
    const Sge fetched = read(full_buffer(b, 64));
    write(8);
    network.run_for(round_trip);
    EXPECT_THAT(a.completions(), IsEmpty());
    network.run_for(round_trip);
    EXPECT_EQ(contents(fetched), pattern(64));
    EXPECT_EQ(statuses(a.completions()), successes(2));
}

TEST_F(RcRecovery, ResponsesToFinishedOrUnsentRequestsAreIgnored) {
    const Sge fetched = read(full_buffer(b, 64));
    network.run_until_idle();
    network.detach(b);
    write(8);
    for (const Psn psn : {Psn(0x100), Psn(0x102), Psn(0x800101)}) {
        forge(b, {.opcode = Opcode::read_response_only, .psn = psn}, zeros(64));
        for (const std::uint8_t syndrome : Contents{0x1f, 0x21, 0x60, 0x62}) {
            forge(b, {.opcode = Opcode::acknowledge, .psn = psn, .syndrome = syndrome});
        }
    }
    network.run_for(timeout / 2);
    EXPECT_EQ(trace(a), "0c@100 0a@101");
    EXPECT_EQ(statuses(a.completions()), successes(1));
    EXPECT_EQ(contents(fetched), pattern(64));
}

TEST_F(RcTimeout, IsNeverEarlyAndAtMostFourTimesLateWhateverRanBefore) {
    for (std::uint8_t code = 1; code < 32; ++code) {
        const Duration length = 4096ns * (std::int64_t{1} << code);
        a.attributes.timeout = code;
        for (const Duration pause : {0 * length, length / 2, length - 1ns, 3 * length}) {
            write(8);
            network.run_for(round_trip + pause);
            network.drop_first(Opcode::write_only);
            write(8);
            const Time start = network.now();
            network.run_until_idle();
            EXPECT_GE(sent_by(a).back().time - start, length) << int{code};
            EXPECT_LE(sent_by(a).back().time - start, 4 * length) << int{code};
        }
    }
}

TEST_F(RcTimeout, ZeroMeansNever) {
    a.attributes.timeout = 0;
    network.detach(b);
    write(8);
    network.run_until_idle();
    EXPECT_EQ(trace(a), "0a@100");
    EXPECT_THAT(a.completions(), IsEmpty());
}

TEST(Countdown, ALongOneCanWaitForItsFirstTickAndAShortOneCannot) {
    Countdown timer;
    timer.restart(2 * slack);
    EXPECT_EQ(timer.next_tick(), lazy_tick);
    const Time start = at_once + 1s;
    EXPECT_FALSE(timer.tick(start));
    EXPECT_EQ(timer.next_tick(), start + 2 * slack);

    timer.stop();
    EXPECT_FALSE(timer.tick(start + 2 * slack));
    timer.restart(2 * slack);
    EXPECT_EQ(timer.next_tick(), lazy_tick);
    timer.restart(slack);
    EXPECT_EQ(timer.next_tick(), at_once);
}

class RcRetryLimit : public RcPair, public testing::WithParamInterface<std::size_t> {};
INSTANTIATE_TEST_SUITE_P(Some, RcRetryLimit, testing::Values(0, 1, 6, 7));

TEST_P(RcRetryLimit, EachRequestMayBeResentRetryCountTimesAndNoMore) {
    const std::size_t limit = a.attributes.retry_count = static_cast<std::uint8_t>(GetParam());
    for (const std::size_t losses : {limit, limit, limit + 1}) {
        network.drop_first(Opcode::write_only, losses);
        write(8);
        network.run_until_idle();
    }
    EXPECT_THAT(statuses(a.completions()),
                ElementsAre(Status::success, Status::success, Status::retry_exceeded));
    EXPECT_EQ(sent_by(a).size(), 3 * (limit + 1));
}

TEST_P(RcRetryLimit, RnrRetriesCountSeparatelyAndSevenIsInfinite) {
    const std::size_t limit = a.attributes.rnr_retry = static_cast<std::uint8_t>(GetParam());
    a.attributes.retry_count = 0;
    const Duration attempt = 640us + round_trip;
    send(8);
    network.run_for(static_cast<int>(limit) * attempt);
    post_receive(8);
    network.run_until_idle();
    ASSERT_EQ(statuses(a.completions()), successes(1));

    const std::size_t before = sent_by(a).size();
    send(8);
    network.run_for(300 * attempt);
    if (limit == infinite_rnr_retry) {
        EXPECT_EQ(statuses(a.completions()), successes(1));
        EXPECT_GT(sent_by(a).size() - before, 100);
    } else {
        EXPECT_EQ(a.completions().back().status, Status::rnr_retry_exceeded);
        EXPECT_EQ(sent_by(a).size() - before, limit + 1);
    }
    EXPECT_THAT(b.failures(), IsEmpty());
}

TEST_F(RcNotReady, TheRequesterWaitsAsLongAsEachTimerCodeSays) {
    const std::vector<int> microseconds{
        655360, 10,    20,    30,    40,    60,     80,     120,    160,    240,   320,
        480,    640,   960,   1280,  1920,  2560,   3840,   5120,   7680,   10240, 15360,
        20480,  30720, 40960, 61440, 81920, 122880, 163840, 245760, 327680, 491520};
    for (std::uint8_t code = 0; code < 32; ++code) {
        b.attributes.min_rnr_timer = code;
        send(8);
        network.run_for(round_trip);
        EXPECT_EQ(sent_by(b).back().packet.syndrome, 0x20 + code);
        const Time refused = network.now();
        post_receive(8);
        network.run_until_idle();
        EXPECT_EQ(sent_by(a).back().time - refused, microseconds[code] * 1us) << int{code};
    }
    EXPECT_EQ(statuses(a.completions()), successes(32));
}

TEST_F(RcNotReady, LaterRequestsAreDroppedSilentlyUntilTheRefusedOneReturns) {
    network.conditions.max_in_flight = 1;
    const Sge target = empty_buffer(b, 8);
    send(8);
    post(Operation::write, {full_buffer(a, 8)}, target);
    network.run_for(100us);
    EXPECT_EQ(trace(a), "04@100 0a@101");
    EXPECT_EQ(trace(b), "NAK-2c@100");
    EXPECT_EQ(contents(target), zeros(8));

    post_receive(8);
    network.run_until_idle();
    EXPECT_EQ(statuses(a.completions()), successes(2));
}

TEST_F(RcNotReady, AWriteWithImmediateRepeatsOnlyItsLastPacket) {
    const Sge target = empty_buffer(b, 2500);
    post(Operation::write, {full_buffer(a, 2500)}, target, {.extra = Extra::immediate});
    network.run_for(100us);
    post_receive(0);
    network.run_until_idle();
    EXPECT_EQ(trace(a), "06@100 07@101 09@102 09@102");
    EXPECT_EQ(contents(target), pattern(2500));
    EXPECT_EQ(b.received().at(0).length, 2500);
}

TEST_F(RcDuplicate, SendIsAcknowledgedAgainAndConsumesNoReceive) {
    network.drop_first(Opcode::acknowledge);
    post_receive(8);
    post_receive(8);
    send(8);
    network.run_until_idle();
    EXPECT_EQ(trace(b), "ACK@100 ACK@100");
    EXPECT_EQ(sent_by(b).back().packet.msn, 1);
    EXPECT_EQ(statuses(b.received()), successes(1));
    EXPECT_EQ(statuses(a.completions()), successes(1));
}

TEST_F(RcDuplicate, WriteIsNotRepeatedAndGetsTheLatestAck) {
    const Sge target = empty_buffer(b, 8);
    post(Operation::write, {full_buffer(a, 8)}, target);
    write(8);
    network.run_until_idle();
    forge(a, sent_by(a).front().packet, zeros(8));
    network.run_until_idle();
    EXPECT_EQ(trace(b), "ACK@101 ACK@101");
    EXPECT_EQ(contents(target), pattern(8));
}

TEST_F(RcDuplicate, HalfOfAllPsnsAreDuplicatesAndHalfAreAhead) {
    for (const Psn psn : {Psn(0x800100), Psn(0x8000ff)}) {
        forge(a, {.opcode = Opcode::write_only, .psn = psn});
        network.run_until_idle();
    }
    EXPECT_EQ(trace(b), "ACK@ff NAK-60@100");
}

TEST_F(RcDuplicate, ReadReadsAgain) {
    network.drop_first(Opcode::read_response_only);
    const Sge source = full_buffer(b, 64);
    const Sge fetched = read(source);
    network.run_for(round_trip);
    std::ranges::fill(bytes_at(source), 7);
    network.run_until_idle();
    EXPECT_EQ(contents(fetched), Contents(64, 7));
    EXPECT_EQ(sent_by(b).back().packet.msn, 1);
}

TEST_F(RcDuplicate, ReadHasItsKeyCheckedAgain) {
    network.drop_first(Opcode::read_response_only);
    const Sge source = full_buffer(b, 64);
    read(source);
    network.run_for(round_trip);
    b.regions.deregister(source);
    network.run_until_idle();
    EXPECT_THAT(statuses(a.completions()), ElementsAre(Status::remote_access_error));
}

TEST_F(RcDuplicate, AtomicsAreReplayedNotExecutedTwice) {
    a.attributes.max_rd_atomic = b.attributes.max_dest_rd_atomic = max_rd_atomic_limit;
    network.drop_first(Opcode::atomic_acknowledge);
    const Sge counter = empty_buffer(b, 8);
    Ranges results;
    for (int i = 0; i < 40; ++i) results.push_back(fetch_add(counter, 5));
    network.run_until_idle();
    EXPECT_EQ(statuses(a.completions()), successes(40));
    EXPECT_EQ(value_at(counter), 200);
    for (std::size_t i = 0; i < results.size(); ++i) EXPECT_EQ(value_at(results[i]), 5 * i);
}

TEST_F(RcDuplicate, AtomicWhoseResultIsGoneIsDropped) {
    const Sge counter = empty_buffer(b, 8);
    fetch_add(counter, 1);
    fetch_add(counter, 1);
    network.run_until_idle();
    forge(a, sent_by(a).front().packet);
    network.run_until_idle();
    EXPECT_EQ(trace(b), "12@100 12@101");
    EXPECT_EQ(value_at(counter), 2);
}

TEST_F(RcDuplicate, AQpThatHasGoneLeavesAnAnswerThatCompletesTheSend) {
    EXPECT_FALSE(b.endpoint().last_acknowledgement());
    network.drop_first(Opcode::acknowledge);
    post_receive(8);
    send(8);
    network.run_for(round_trip);
    network.detach(b);
    forge(b, b.endpoint().last_acknowledgement().value_or(Packet{}));
    network.run_until_idle();
    EXPECT_EQ(statuses(a.completions()), successes(1));
}

}  // namespace
}  // namespace softhca::transport
