#include "tests/transport/rc_pair.hpp"
#include "transport/rc/syndrome.hpp"

namespace softhca::transport {
namespace {

using RcTransfer = RcPair;

class RcPathMtu : public RcPair, public testing::WithParamInterface<std::uint32_t> {};
INSTANTIATE_TEST_SUITE_P(All, RcPathMtu, testing::Values(256, 512, 1024, 2048, 4096));

TEST_P(RcPathMtu, MessagesOfEveryBoundarySizeArriveWholeInFullPaddedPackets) {
    const std::uint32_t mtu = a.attributes.mtu = b.attributes.mtu = GetParam();
    const std::vector<std::pair<std::uint32_t, std::uint32_t>> packets_by_size{
        {0, 1},   {1, 1},       {2, 1},           {3, 1},       {4, 1},           {mtu - 1, 1},
        {mtu, 1}, {mtu + 1, 2}, {2 * mtu - 1, 2}, {2 * mtu, 2}, {2 * mtu + 1, 3}, {5 * mtu, 5}};
    for (const auto& [size, packets] : packets_by_size) {
        SCOPED_TRACE(size);
        const Psn first = a.endpoint().next_psn();
        const Sge received = post_receive(size);
        const Sge written = empty_buffer(b, size);
        send(size);
        post(Operation::write, {full_buffer(a, size)}, written);
        const Sge fetched = read(full_buffer(b, size));
        network.run_until_idle();

        for (const Sge& copy : {received, written, fetched})
            EXPECT_EQ(contents(copy), pattern(size));
        EXPECT_EQ(b.received().back().length, size);
        EXPECT_EQ(a.completions().back().length, size);
        EXPECT_EQ(b.endpoint().expected_psn().since(first), 3 * packets);
    }
    EXPECT_EQ(statuses(a.completions()), successes(3 * packets_by_size.size()));
    const Opcodes full =
        opcodes::unfinished | Opcodes{Opcode::read_response_first, Opcode::read_response_middle};
    for (const SentFrame& sent : network.log()) {
        EXPECT_EQ(sent.frame_size % 4, 0);
        EXPECT_TRUE(full.contains(sent.packet.opcode) ? sent.payload_size == mtu
                                                      : sent.payload_size <= mtu);
    }
}

TEST_F(RcTransfer, EveryPacketHasMigReqSinceThereIsNoAlternatePath) {
    post_receive(2501);
    send(2501);
    read(full_buffer(b, 8));
    network.run_until_idle();
    ASSERT_GT(network.log().size(), 4);
    for (const SentFrame& sent : network.log()) EXPECT_TRUE(sent.packet.migrated);
}

TEST_F(RcTransfer, EachOperationHasItsOpcodesAndOnlyTheEndOfAMessageIsSolicited) {
    a.attributes.max_rd_atomic = b.attributes.max_dest_rd_atomic = 2;
    for (int i = 0; i < 2; ++i) post_receive(2501);
    send(2501);
    post(Operation::send, {full_buffer(a, 1025)}, {},
         {.extra = Extra::immediate, .solicited = true});
    post(Operation::write, {full_buffer(a, 2501)}, empty_buffer(b, 2501), {.solicited = true});
    read(full_buffer(b, 2501));
    fetch_add(empty_buffer(b, 8), 1);
    network.run_until_idle();

    EXPECT_EQ(trace(a), "00@100 01@101 02@102 00@103 03@104 06@105 07@106 08@107 0c@108 14@10b");
    EXPECT_EQ(trace(b), "0d@108 0e@109 0f@10a 12@10b");
    EXPECT_EQ(sent_by(b).front().packet.msn, 4);
    EXPECT_EQ(sent_by(b).back().packet.msn, 5);
    for (const SentFrame& sent : sent_by(a))
        EXPECT_EQ(sent.packet.solicited, sent.packet.psn == Psn(0x104));
    EXPECT_EQ(statuses(a.completions()), successes(5));
}

TEST_F(RcTransfer, SendCarriesItsImmediateAndSolicitedBitToTheReceive) {
    post_receive(100);
    post_receive(100);
    post(Operation::send, {full_buffer(a, 64)}, {},
         {.extra = Extra::immediate, .solicited = true, .immediate = 0xa1b2c3d4});
    send(3);
    network.run_until_idle();

    ASSERT_EQ(statuses(b.received()), successes(2));
    EXPECT_EQ(b.received()[0].extra, Extra::immediate);
    EXPECT_EQ(b.received()[0].immediate, 0xa1b2c3d4);
    EXPECT_TRUE(b.received()[0].solicited);
    EXPECT_EQ(b.received()[1].extra, Extra::none);
    EXPECT_FALSE(b.received()[1].solicited);
}

TEST_F(RcTransfer, WriteWithImmediateConsumesAReceiveButLeavesItsBufferAlone) {
    const Sge buffer = post_receive(16);
    const Sge target = empty_buffer(b, 2502);
    post(Operation::write, {full_buffer(a, 2502)}, target,
         {.extra = Extra::immediate, .immediate = 7});
    network.run_until_idle();

    EXPECT_EQ(trace(a), "06@100 07@101 09@102");
    ASSERT_EQ(statuses(b.received()), successes(1));
    EXPECT_EQ(b.received()[0].operation, Operation::write_received);
    EXPECT_EQ(b.received()[0].length, 2502);
    EXPECT_EQ(b.received()[0].immediate, 7);
    EXPECT_EQ(contents(target), pattern(2502));
    EXPECT_EQ(contents(buffer), zeros(16));
}

TEST_F(RcTransfer, AtomicsReturnTheOldValueEvenIfTheComparisonFails) {
    const Sge counter = empty_buffer(b, 8);
    const Sge missed = empty_buffer(a, 8);
    const Sge swapped = empty_buffer(a, 8);
    fetch_add(counter, 0x0102030405060708);
    post(Operation::compare_swap, {missed}, counter, {.operands = {1, 2}});
    post(Operation::compare_swap, {swapped}, counter, {.operands = {9, 0x0102030405060708}});
    const Sge added = fetch_add(counter, -4);
    network.run_until_idle();

    EXPECT_EQ(value_at(missed), 0x0102030405060708);
    EXPECT_EQ(value_at(swapped), 0x0102030405060708);
    EXPECT_EQ(value_at(added), 9);
    EXPECT_EQ(value_at(counter), 5);
}

TEST_F(RcTransfer, ListsAreGatheredAndScatteredAcrossPacketsAndEmptyEntriesAreIgnored) {
    const Sge nothing = with_bad_key({});
    const Sge source = full_buffer(a, 3000);
    const Sge head = empty_buffer(b, 1500);
    const Sge tail = empty_buffer(b, 1600);
    b.post_receive(0, {head, nothing, tail});
    post(Operation::send,
         {source.part(0, 1), nothing, source.part(1, 2046), source.part(2047, 953)});
    const Sge back = empty_buffer(a, 1500);
    post(Operation::read, {back.part(1497, 3), nothing, back.part(0, 1497)}, head);
    network.run_until_idle();

    EXPECT_EQ(contents(head), contents(source.part(0, 1500)));
    EXPECT_EQ(contents(tail.part(0, 1500)), contents(source.part(1500, 1500)));
    EXPECT_EQ(contents(tail.part(1500, 100)), zeros(100));
    EXPECT_EQ(contents(back.part(1497, 3)), pattern(3));
    EXPECT_EQ(contents(back.part(0, 1497)), contents(source.part(3, 1497)));
}

TEST_F(RcTransfer, EmptyMessagesCheckNeitherKeyNorAddress) {
    const Sge nowhere = with_bad_key({.address = 1});
    b.post_receive(0, {});
    post(Operation::send, {});
    post(Operation::write, {}, nowhere);
    post(Operation::read, {}, nowhere);
    network.run_until_idle();
    EXPECT_EQ(statuses(a.completions()), successes(3));
    EXPECT_EQ(statuses(b.received()), successes(1));
}

TEST_F(RcTransfer, InlineDataIsCopiedWhenPostedAndItsKeyIgnored) {
    a.attributes.mtu = b.attributes.mtu = 256;
    network.drop_first(Opcode::send_last);
    const Sge buffer = post_receive(Node::max_inline);
    const Sge source = with_bad_key(full_buffer(a, Node::max_inline));
    post(Operation::send, {source.part(0, 5), source.part(5, Node::max_inline - 5)}, {},
         {.is_inline = true});
    std::ranges::fill(bytes_at(source), 0xff);
    network.run_until_idle();
    EXPECT_EQ(contents(buffer), pattern(Node::max_inline));
}

TEST_F(RcTransfer, FencedWriteWaitsForTheReadWhoseResultItSends) {
    const Sge fetched = read(full_buffer(b, 3000));
    const Sge copy = empty_buffer(b, 3000);
    post(Operation::write, {fetched}, copy, {.fenced = true});
    network.run_until_idle();
    EXPECT_EQ(contents(copy), pattern(3000));
}

TEST_F(RcTransfer, WithoutAFenceAWriteFollowsAReadAtOnce) {
    read(full_buffer(b, 64));
    write(64);
    network.run_for(0ns);
    EXPECT_EQ(trace(a), "0c@100 0a@101");
}

TEST_F(RcTransfer, OnlySignalledRequestsCompleteAndTheyAccountForTheOthers) {
    for (std::uint64_t id = 0; id < 4 * Node::depth; ++id) {
        const bool is_last_of_batch = id % Node::depth == Node::depth - 1;
        a.post({.id = id, .operation = Operation::write, .signaled = is_last_of_batch}, {});
        if (is_last_of_batch) network.run_until_idle();
    }
    ASSERT_EQ(statuses(a.completions()), successes(4));
    EXPECT_EQ(a.completions()[0].id, Node::depth - 1);
    EXPECT_EQ(a.completions()[3].sends_finished, 4 * Node::depth);
}

TEST_F(RcTransfer, PsnsWrapInsideAMessageAndRecoveryCrossesTheWrap) {
    connect(Psn(0xfffffe));
    network.drop_first(Opcode::send_middle);
    const Sge buffer = post_receive(3500);
    send(3500);
    network.run_until_idle();
    EXPECT_EQ(trace(a), "00@fffffe 01@ffffff 01@0 02@1 01@ffffff 01@0 02@1");
    EXPECT_EQ(trace(b), "NAK-60@ffffff ACK@1");
    EXPECT_EQ(contents(buffer), pattern(3500));
}

TEST_F(RcTransfer, OneAckAnswersABurst) {
    for (int i = 0; i < 10; ++i) write(8);
    network.run_until_idle();
    EXPECT_EQ(trace(b), "ACK@109");
    EXPECT_EQ(sent_by(b).at(0).packet.msn, 10);
    EXPECT_EQ(statuses(a.completions()), successes(10));
}

TEST_F(RcTransfer, AMessageLongerThanTheWindowGoesAWindowAtATimeWithoutStalling) {
    a.attributes.window = 16;
    write(100 * 1024);
    network.run_for(0ns);
    EXPECT_EQ(sent_by(a).size(), 16);
    network.run_for(6 * round_trip + round_trip);
    EXPECT_EQ(sent_by(a).size(), 100);
    EXPECT_EQ(statuses(a.completions()), successes(1));
}

TEST_F(RcTransfer, ReadsAndAtomicsBeyondMaxRdAtomicWaitAndHoldUpTheQueue) {
    a.attributes.max_rd_atomic = b.attributes.max_dest_rd_atomic = 2;
    read(full_buffer(b, 64));
    fetch_add(empty_buffer(b, 8), 1);
    write(8);
    read(full_buffer(b, 64));
    write(8);
    network.run_for(0ns);
    EXPECT_EQ(trace(a), "0c@100 14@101 0a@102");
    network.run_until_idle();
    EXPECT_EQ(statuses(a.completions()), successes(5));
}

TEST_F(RcTransfer, AnAckPassesAFullSink) {
    network.conditions.max_in_flight = 1;
    b.post({.operation = Operation::write}, {});
    network.conditions.latency = 1ms;
    network.run_for(0ns);
    network.conditions.latency = 1us;
    write(8);
    network.run_for(round_trip);
    EXPECT_EQ(statuses(a.completions()), successes(1));
}

TEST_F(RcTransfer, ALongReadDoesNotStarveTheRespondersOwnRequests) {
    network.conditions.max_in_flight = 1;
    read(full_buffer(b, 200 * 1024));
    network.run_for(10us);
    b.post({.operation = Operation::write, .signaled = true}, {});
    network.run_for(10us);
    EXPECT_EQ(statuses(b.completions()), successes(1));
    EXPECT_THAT(a.completions(), IsEmpty());
}

TEST_F(RcTransfer, AcksTellHowManyReceivesAreFreeUnlessTheyAreShared) {
    for (int i = 0; i < 14; ++i) post_receive(8);
    send(8);
    network.run_until_idle();
    EXPECT_EQ(sent_by(b).back().packet.syndrome, 7);  // 12 of 13

    b.shares_receives = true;
    send(8);
    network.run_until_idle();
    EXPECT_EQ(sent_by(b).back().packet.syndrome, 31);
}

TEST(RcCredits, EachCodePromisesItsNumberOfReceivesAndNoMore) {
    const std::vector<std::uint32_t> table{0,    1,    2,    3,     4,     6,     8,    12,
                                           16,   24,   32,   48,    64,    96,    128,  192,
                                           256,  384,  512,  768,   1024,  1536,  2048, 3072,
                                           4096, 6144, 8192, 12288, 16384, 24576, 32768};
    for (std::size_t code = 0; code < table.size(); ++code) {
        EXPECT_EQ(credit_code(table[code]), code);
        if (code == 0) continue;
        EXPECT_EQ(credit_code(table[code] - 1), code - 1);
    }
    EXPECT_EQ(credit_code(0xffffffff), 30);
}

}  // namespace
}  // namespace softhca::transport
