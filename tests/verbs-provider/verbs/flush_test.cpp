// What has arrived counts before a QP is flushed, even if its process has not looked at it yet.
#include <deque>

#include "tests/verbs-provider/verbs/support.hpp"

namespace softhca::tests {
namespace {

class BeforeAFlush : public VerbsTest {
protected:
    static constexpr int rounds = 40;

    /// In each round, says when it has received a message on a new QP.
    static auto receiver(int count) {
        return [=](const SideChannel& test) {
            const Device own_device;
            for (int round = 0; round < count; ++round) {
                const Qp qp(own_device);
                test.connect(qp);
                qp.receive();
                ASSERT_THAT(qp.next(), Succeeded());
                test.tell('.');
            }
            test.meet();
        };
    }

    /// The progress thread leaves arriving frames to a program that has just polled.
    static void poll_a_while(const Qp& qp) {
        const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(2);
        while (std::chrono::steady_clock::now() < end)
            ASSERT_THAT(completions_in(qp.cq), IsEmpty());
    }

    /// Returns once the peer has received it.
    static void send_to(const Peer& peer, const Qp& qp) {
        peer.connect(qp);
        poll_a_while(qp);
        qp.post({});
        peer.hear<char>();
    }
};

TEST_F(BeforeAFlush, AnAcknowledgementCompletesItsSend) {
    const Peer peer(receiver(rounds));
    for (int round = 0; round < rounds; ++round) {
        const Qp qp(device);
        send_to(peer, qp);
        qp.enter(IBV_QPS_ERR);
        ASSERT_THAT(qp.next(), Succeeded());
    }
}

TEST_F(BeforeAFlush, SoDoesOneThatIsTheFirstFrameFromItsProcess) {
    std::deque<Peer> peers;
    while (peers.size() < 16) peers.emplace_back(receiver(1));
    for (const Peer& peer : peers) {
        const Qp qp(device);
        send_to(peer, qp);
        qp.enter(IBV_QPS_ERR);
        ASSERT_THAT(qp.next(), Succeeded());
    }
}

TEST_F(BeforeAFlush, SoDoesOneWhenTheNextRequestSetsOffAFault) {
    if (rerun_with({"--fault", "qp-error,opcode=write,dir=out,nth=1"})) return;
    const Peer peer(receiver(rounds));
    for (int round = 0; round < rounds; ++round) {
        const Qp qp(device);
        send_to(peer, qp);
        qp.post({.opcode = IBV_WR_RDMA_WRITE, .id = 1});
        ASSERT_THAT(qp.next(), Succeeded());
        ASSERT_THAT(qp.next(), Completed(IBV_WC_WR_FLUSH_ERR, 1));
    }
}

TEST_F(BeforeAFlush, AMessageCompletesItsReceive) {
    const auto options_for = [](int round) {
        return QpOptions{.type = round % 2 == 0 ? IBV_QPT_RC : IBV_QPT_UC};
    };
    const Peer sender([&](const SideChannel& test) {
        const Device own_device;
        for (int round = 0; round < rounds; ++round) {
            const Qp qp(own_device, options_for(round));
            test.connect(qp);
            test.hear<char>();
            qp.post({});
            test.tell('.');
            ASSERT_THAT(qp.next(), Succeeded());
        }
        test.meet();
    });
    for (int round = 0; round < rounds; ++round) {
        const Qp qp(device, options_for(round));
        sender.connect(qp);
        for (const std::uint64_t id : {1, 2}) qp.receive({}, id);
        poll_a_while(qp);
        sender.meet();
        qp.enter(IBV_QPS_ERR);
        ASSERT_THAT(qp.next(), Succeeded(1));
        ASSERT_THAT(qp.next(), Completed(IBV_WC_WR_FLUSH_ERR, 2));
    }
}

}  // namespace
}  // namespace softhca::tests
