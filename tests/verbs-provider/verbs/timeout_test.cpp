// The ACK time-out on busy rings: it ignores what merely waits, and notices what is lost.
#include <atomic>

#include "tests/verbs-provider/verbs/support.hpp"

namespace softhca::tests {
namespace {

class BusyRings : public VerbsTest {
protected:
    static constexpr std::size_t read_size = 1 << 20;  ///< four rings full
    static constexpr int crowd = 200;
    /// One silence of 4 ms is fatal.
    static constexpr QpOptions unforgiving{.timeout = 10, .retries = 0};

    /// Reads without pause until `is_done`.
    static void keep_reading(const Qp& qp, const Buffer& into, Remote from,
                             const std::function<bool()>& is_done) {
        const Request read{IBV_WR_RDMA_READ, {into.all()}, from};
        for (int i = 0; i < 15; ++i) qp.post(read);
        const auto deadline = std::chrono::steady_clock::now() + default_limit;
        while (!is_done() && std::chrono::steady_clock::now() < deadline) {
            ASSERT_THAT(qp.perform(read), Succeeded());
        }
        EXPECT_TRUE(is_done());
    }

    /// The peer reads from a QP until that QP's write, whose first packet is dropped, has arrived.
    void expect_resend_under_reads() const {
        Peer reader([](const SideChannel& test) {
            const Device own_device;
            const Buffer into(own_device, read_size);
            Buffer flag(own_device, 8);
            const Qp qp(own_device, {.timeout = 0});
            test.connect(qp);
            const auto from = test.hear<Remote>();
            ASSERT_THAT(qp.perform({IBV_WR_RDMA_READ, {into.part(0, 8)}, from}), Succeeded());
            qp.post({IBV_WR_RDMA_READ, {into.all()}, from});
            test.tell(flag.remote());
            keep_reading(qp, into, from, [&] { return std::atomic_ref(flag.word()).load() != 0; });
            test.meet();
        });
        Buffer source(device, read_size);
        source.fill();
        const Qp qp(device, {.timeout = 14});
        reader.connect(qp);
        reader.tell(source.remote());
        EXPECT_THAT(qp.perform({IBV_WR_RDMA_WRITE, {source.part(0, 8)}, reader.hear<Remote>()}),
                    Succeeded());
        EXPECT_GT(hw_counter("retrans_pkts"), 0);
        reader.meet();
        EXPECT_EQ(reader.wait(), 0);
    }

    /// Lends a buffer to this many QPs. When the test meets it, it destroys the last one.
    static auto lender_to(int count) {
        return [=](const SideChannel& test) {
            const Device own_device;
            const Buffer buffer(own_device, read_size);
            std::vector<Qp> qps;
            for (int i = 0; i < count; ++i) test.connect(qps.emplace_back(own_device));
            test.tell(buffer.remote());
            test.meet();
            qps.pop_back();
            test.tell('.');
            test.meet();
        };
    }
};

TEST_F(BusyRings, ALostRequestIsResentWhileThePeerKeepsReading) {
    if (rerun_with({"--fault", "drop,opcode=write,nth=1,count=1"})) return;
    expect_resend_under_reads();
}

TEST_F(BusyRings, ALostRequestIsResentWhileResponsesFillASlowLink) {
    if (rerun_with({"--fault", "drop,opcode=write,nth=1,count=1; rate=1Gb/s"})) return;
    expect_resend_under_reads();
}

TEST_F(BusyRings, AnswersThatWaitForTheRingUseUpNoRetry) {
    const Peer lender(lender_to(1 + crowd));
    const Qp first(device, {.cq_entries = 3 * crowd});
    lender.connect(first);
    QpOptions options = unforgiving;
    options.shared_cq = first.cq;
    std::vector<Qp> qps;
    for (int i = 0; i < crowd; ++i) lender.connect(qps.emplace_back(device, options));
    const auto remote = lender.hear<Remote>();
    const Buffer into(device, read_size);
    ASSERT_THAT(first.perform({IBV_WR_RDMA_WRITE}), Succeeded());  // makes the rings

    for (const Qp& qp : qps) {
        qp.post({IBV_WR_RDMA_READ, {into.all()}, remote});
        qp.post({IBV_WR_ATOMIC_FETCH_AND_ADD, {into.part(0, 8)}, remote});
        qp.post({IBV_WR_RDMA_WRITE});
    }
    for (int i = 0; i < 3 * crowd; ++i) ASSERT_THAT(first.next(), Succeeded());
}

TEST_F(BusyRings, ASilentQpIsNoticedWhileOthersOfItsProcessAnswer) {
    const Peer lender(lender_to(2));
    const Qp busy(device), lonely(device, impatient);
    lender.connect(busy);
    lender.connect(lonely);
    const auto remote = lender.hear<Remote>();
    const Buffer into(device, read_size);
    ASSERT_THAT(busy.perform({IBV_WR_RDMA_WRITE}), Succeeded());  // makes the rings
    const Request unsignaled_read{IBV_WR_RDMA_READ, {into.all()}, remote, 0, 0};
    for (int i = 0; i < 60; ++i) lonely.post(unsignaled_read);
    lender.meet();
    lender.hear<char>();
    lonely.post({IBV_WR_RDMA_WRITE});
    keep_reading(busy, into, remote, [&] { return lonely.state() == IBV_QPS_ERR; });
    EXPECT_THAT(lonely.next(), Completed(IBV_WC_RETRY_EXC_ERR));
}

TEST_F(BusyRings, APeerThatDiesWithAnswersWaitingIsNoticed) {
    Peer lender(lender_to(1));
    const Qp qp(device, {.capacity = {1000, 1, 1, 1, 0}, .cq_entries = 1000, .timeout = 10});
    lender.connect(qp);
    const auto remote = lender.hear<Remote>();
    const Buffer into(device, read_size);
    ASSERT_THAT(qp.perform({IBV_WR_RDMA_WRITE}), Succeeded());
    for (int i = 0; i < 999; ++i) qp.post({IBV_WR_RDMA_READ, {into.all()}, remote});
    ASSERT_THAT(qp.next(), Succeeded());
    lender.kill();
    qp.post({IBV_WR_RDMA_WRITE});
    ibv_wc completion = qp.next();
    while (completion.status == IBV_WC_SUCCESS) completion = qp.next();
    EXPECT_THAT(completion, Completed(IBV_WC_RETRY_EXC_ERR));
}

}  // namespace
}  // namespace softhca::tests
