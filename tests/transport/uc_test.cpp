#include "tests/transport/rc_pair.hpp"

namespace softhca::transport {
namespace {

class UcPair : public RcPair {
protected:
    UcPair() {
        a.attributes.service = b.attributes.service = Service::uc;
        connect(Psn(0x100));
    }
};

TEST_F(UcPair, NothingIsAcknowledged) {
    const Sge buffer = post_receive(2501);
    send(2501);
    network.run_until_idle();
    EXPECT_EQ(trace(a), "00@100 01@101 02@102");
    EXPECT_EQ(trace(b), "");
    EXPECT_EQ(contents(buffer), pattern(2501));
}

TEST_F(UcPair, LossOfAnyPacketDiscardsItsMessageAndKeepsTheReceiveForTheNext) {
    for (const Opcode lost : {Opcode::send_first, Opcode::send_middle, Opcode::send_last}) {
        const std::size_t before = b.received().size();
        network.drop_first(lost);
        post_receive(4000);
        send(4000);
        send(2000);
        network.run_until_idle();
        ASSERT_EQ(b.received().size(), before + 1);
        EXPECT_EQ(b.received().back().id, before);
        EXPECT_EQ(b.received().back().length, 2000);
    }
    EXPECT_EQ(statuses(a.completions()), successes(6));
}

}  // namespace
}  // namespace softhca::transport
