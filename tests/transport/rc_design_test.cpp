// Congestion control, and the other ways to recover.

#include "tests/transport/model/trial.hpp"
#include "tests/transport/rc_pair.hpp"
#include "transport/bottleneck.hpp"
#include "transport/design/design.hpp"
#include "transport/wire/ecn.hpp"

namespace softhca::transport {
namespace {

Design with_dcqcn(double line_rate) {
    const auto parameters = congestion::dcqcn.parameters;
    return {&congestion::dcqcn, {{parameters.begin(), parameters.end()}}, line_rate};
}

class RcDesign : public RcPair {
protected:
    void use(const Design& wanted) {
        design = wanted;
        a.attributes.design = b.attributes.design = &design;
        connect(Psn(0x100));
    }

    /// Returns whether it arrived.
    bool write_packets(std::uint32_t count) {
        const Sge target = empty_buffer(b, count * 1024);
        post(Operation::write, {full_buffer(a, count * 1024)}, target);
        network.run_until_idle();
        return contents(target) == pattern(count * 1024) &&
               statuses(a.completions()) == successes(1);
    }

    Design design;
};

TEST_F(RcDesign, SelectiveRepeatResendsOnlyWhatWasLost) {
    use({.recovery = &recovery::selective_repeat});
    network.drop_first(Opcode::write_middle, Psn(0x101));
    network.drop_first(Opcode::write_middle, Psn(0x103));
    const Time start = network.now();
    EXPECT_TRUE(write_packets(6));
    EXPECT_EQ(trace(a), "06@100 07@101 07@102 07@103 07@104 08@105 07@101 07@103");
    EXPECT_LT(sent_by(b).back().time - start, 3 * round_trip);
}

TEST_F(RcDesign, ALostRequestIsResentOnTimeWhileResponsesArePaced) {
    use(with_dcqcn(1e7));
    network.drop_first(Opcode::write_only);
    write(8);
    const Sge source = full_buffer(a, 1 << 20);  // takes 12 time-outs
    b.post(
        {.operation = Operation::read, .remote_key = source.key, .remote_address = source.address},
        {empty_buffer(b, source.length)});
    network.run_for(timeout + timeout / 4);
    EXPECT_THAT(statuses(a.completions()), successes(1));
}

TEST_F(RcDesign, PacketsPacedSeveralTimeOutsApartUseUpNoRetry) {
    a.attributes.retry_count = 0;
    use(with_dcqcn(3e4));
    EXPECT_TRUE(write_packets(4));
}

TEST_F(RcDesign, SelectiveRepeatFindsALossJustBeforeThePsnsWrap) {
    use({.recovery = &recovery::selective_repeat});
    connect(Psn(0xfffffe));
    network.drop_first(Opcode::write_first);
    const Time start = network.now();
    EXPECT_TRUE(write_packets(6));
    EXPECT_EQ(sent_by(a).size(), 7);
    EXPECT_LT(sent_by(b).back().time - start, 3 * round_trip);
}

TEST_F(RcDesign, SelectiveRepeatKeepsNoStrayFromFarAhead) {
    use({.recovery = &recovery::selective_repeat});
    forge(a, {.opcode = Opcode::send_only, .psn = Psn(0x10100)}, zeros(16));
    network.run_until_idle();
    ASSERT_EQ(sent_by(b).size(), 1);
    EXPECT_TRUE(Syndrome::is_sequence_nak(sent_by(b).front().packet));
}

TEST_F(RcDesign, SelectiveRepeatWorksWithAStandardPeerAtEitherEnd) {
    design.recovery = &recovery::selective_repeat;
    for (const Node* modern : {&a, &b}) {
        for (Node* node : {&a, &b}) node->attributes.design = node == modern ? &design : nullptr;
        connect(Psn(0x100));
        network.drop_first(Opcode::write_middle);
        write(4096);
        network.run_until_idle();
    }
    EXPECT_EQ(statuses(a.completions()), successes(2));
}

TEST_F(RcDesign, GoBack0StartsTheMessageAgain) {
    use({.recovery = &recovery::go_back_0});
    network.drop_first(Opcode::write_middle, Psn(0x102));
    EXPECT_TRUE(write_packets(4));
    EXPECT_EQ(trace(a), "06@100 07@101 07@102 08@103 06@100 07@101 07@102 08@103");
}

TEST_F(RcDesign, TheRateIsKeptAndACnpHalvesItAtFirst) {
    use(with_dcqcn(1e9));
    write(16 * 1024);
    network.after(50us,
                  [&] { forge(b, {.service = Service::cnp, .opcode = cnp_opcode}, zeros(16)); });
    network.run_until_idle();
    const std::vector<SentFrame> frames = sent_by(a);
    const auto gap_after = [&](std::size_t i) { return frames[i + 1].time - frames[i].time; };
    EXPECT_EQ(gap_after(1), time_on_wire(frames[1].frame_size, 1e9));
    EXPECT_EQ(gap_after(7), time_on_wire(frames[7].frame_size, 0.5e9));
    EXPECT_LT(gap_after(14), gap_after(7));
}

TEST_F(RcDesign, MarkedFramesAreAnsweredByOneCnpInEachInterval) {
    use(with_dcqcn(1e9));
    a.attributes.route = Route({.source = *IpAddress::parse("198.51.100.1"),
                                .destination = *IpAddress::parse("198.51.100.2"),
                                .traffic_class = static_cast<std::uint8_t>(Ecn::congested)});
    EXPECT_TRUE(write_packets(32));
    std::vector<SentFrame> notifications = sent_by(b);
    std::erase_if(notifications,
                  [](const SentFrame& sent) { return sent.packet.service != Service::cnp; });
    ASSERT_GT(notifications.size(), 2);
    for (std::size_t i = 1; i < notifications.size(); ++i) {
        EXPECT_GE(notifications[i].time - notifications[i - 1].time, 50us);
    }
}

TEST(RcDesignProperty, EveryDesignKeepsTheTransportsPromises) {
    std::vector<Design> designs;
    for (const RecoveryScheme& scheme : recovery_schemes())
        designs.push_back({.recovery = &scheme});
    designs.push_back(with_dcqcn(10e9));
    for (const Design& design : designs) {
        constexpr std::uint64_t seeds = 400;
        std::uint64_t ran_to_end = 0;
        for (std::uint64_t seed = 1; seed <= seeds; ++seed) {
            ASSERT_NO_THROW(ran_to_end += run_trial(seed, &design).ran_to_end)
                << design.recovery->name << ", seed " << seed;
        }
        EXPECT_GT(ran_to_end, seeds / 2) << design.recovery->name;
    }
}

TEST(BottleneckQueue, DelaysDropsAndMarksByWhatIsAhead) {
    Bottleneck link(8e9, 2500);
    const Time start = Time{} + 1s;
    EXPECT_EQ(link.admit(1000, start), start + 1us);
    EXPECT_EQ(link.admit(1000, start), start + 2us);
    EXPECT_EQ(link.admit(1000, start), std::nullopt);
    EXPECT_EQ(link.admit(1000, start + 1us), start + 3us);

    constexpr Marking marking{1000, 2000, 0.5};
    EXPECT_FALSE(marking.marks(1000, 0));
    EXPECT_TRUE(marking.marks(1500, 0.24));
    EXPECT_FALSE(marking.marks(1500, 0.26));
    EXPECT_TRUE(marking.marks(2001, 0.99));
}

}  // namespace
}  // namespace softhca::transport
