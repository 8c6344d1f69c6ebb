// A requester that gets no answer probes for the path's MTU.
#include "tests/transport/rc_pair.hpp"

namespace softhca::transport {
namespace {

class RcProbe : public RcPair {
protected:
    RcProbe() {
        a.attributes.is_lossy = true;
        a.attributes.mtu = b.attributes.mtu = max_mtu;
        connect(Psn(0x100));
    }

    /// Only acknowledgements and read requests pass, and probes of up to `size` bytes.
    void pass_probes_up_to(std::uint32_t size) {
        network.script([size](const Packet& packet) {
            const bool passes =
                packet.opcode == Opcode::acknowledge || packet.opcode == Opcode::read_request ||
                (packet.opcode == Opcode::write_only_immediate && packet.remote.length <= size);
            return passes ? FrameOutcome::delivered : FrameOutcome::dropped;
        });
    }

    /// Nothing arrives, but probes of up to 1024 bytes get the answer of a new Soft-RoCE QP.
    void answer_probes_as_soft_roce() {
        network.script([this](const Packet& packet) {
            if (packet.opcode == Opcode::write_only_immediate && packet.remote.length <= 1024)
                forge(b, {.opcode = Opcode::acknowledge, .psn = Psn(0xffffff)});
            return FrameOutcome::dropped;
        });
    }

    /// 0 if the failure names none.
    std::uint64_t mtu_named() {
        network.run_until_idle();
        EXPECT_THAT(statuses(a.completions()), ElementsAre(Status::retry_exceeded));
        EXPECT_GE(network.now() - Time(), 8 * timeout);
        EXPECT_EQ(trace(b).find("NAK"), std::string::npos);
        return a.failures().at(0).values[0];
    }
};

TEST_F(RcProbe, FindsTheSmallestMtuWithinTheRetries) {
    pass_probes_up_to(256);
    write(2 * max_mtu);
    EXPECT_EQ(mtu_named(), 256);
}

TEST_F(RcProbe, TakesAnAnswerWithAStalePsn) {
    answer_probes_as_soft_roce();
    write(2 * max_mtu);
    EXPECT_EQ(mtu_named(), 1024);
}

TEST_F(RcProbe, NeverHasALostWriteAcknowledgedByItsAnswer) {
    connect(Psn(0xfffffe));
    answer_probes_as_soft_roce();
    write(2 * max_mtu);
    EXPECT_EQ(mtu_named(), 1024);
}

TEST_F(RcProbe, LetsAWriteThatEndsAtTheLastPsnComplete) {
    connect(Psn(0xfffffe));
    network.script([&](const Packet& packet) {
        const bool is_lost =
            network.now() - Time() < 2 * timeout || packet.opcode == Opcode::write_only_immediate;
        return is_lost ? FrameOutcome::dropped : FrameOutcome::delivered;
    });
    write(2 * max_mtu);
    network.run_until_idle();
    EXPECT_EQ(statuses(a.completions()), successes(1));
}

TEST_F(RcProbe, NamesNoMtuIfThePeerTakesTheRequestForADuplicate) {
    a.attributes.retry_count = 1;
    a.connect(b, Psn(0x100), Psn(0x900));
    b.connect(a, Psn(0x900), Psn(0x200));
    write(2 * max_mtu);
    network.run_until_idle();
    EXPECT_EQ(a.failures().at(0).values[0], 0);
}

TEST_F(RcProbe, CostsAReadNoRetry) {
    pass_probes_up_to(1024);
    read(full_buffer(b, 2 * max_mtu));
    EXPECT_EQ(mtu_named(), 1024);
}

TEST_F(RcProbe, FindsTheMtuOfAReadWhoseShortLastPacketPasses) {
    network.script([](const Packet& packet) {
        const bool is_long =
            packet.opcode == Opcode::read_response_first ||
            (packet.opcode == Opcode::read_response_only && packet.psn == Psn(0x100)) ||
            (packet.opcode == Opcode::write_only_immediate && packet.remote.length > 1024);
        return is_long ? FrameOutcome::dropped : FrameOutcome::delivered;
    });
    read(full_buffer(b, max_mtu + 400));
    network.run_until_idle();
    EXPECT_EQ(a.failures().at(0).values[0], 1024);
}

TEST_F(RcProbe, OnlySuspectsTheMtuIfThePathHasCarriedLongerPackets) {
    write(max_mtu);
    network.run_until_idle();
    pass_probes_up_to(1024);
    write(2 * max_mtu);
    network.run_until_idle();
    EXPECT_THAT(a.failures().at(0).values, ElementsAre(0, max_mtu));
}

TEST_F(RcProbe, NamesNoMtuIfLongProbesPass) {
    pass_probes_up_to(max_mtu);
    write(2 * max_mtu);
    EXPECT_EQ(mtu_named(), 0);
}

TEST_F(RcProbe, NamesNoMtuIfThePeerDiesAfterOneAnswer) {
    pass_probes_up_to(2048);
    write(2 * max_mtu);
    network.script([&](const Packet&) {
        return sent_by(b).empty() ? FrameOutcome::delivered : FrameOutcome::dropped;
    });
    EXPECT_EQ(mtu_named(), 0);
}

}  // namespace
}  // namespace softhca::transport
