// A QP goes on answering its peer while the call that stops it lasts.
#include <thread>

#include "tests/verbs-provider/verbs/support.hpp"

namespace softhca::tests {
namespace {

using namespace std::chrono_literals;

/// As at the end of an MPICH job: each side sends an empty write and stops its QP, one a little
/// later than the other. A busy machine can make that one too late, so it has several attempts.
void expect_late_write_to_succeed(const std::function<void(Qp&)>& stop) {
    const Peer early([&](const SideChannel& test) {
        for (const Device device;;) {
            Qp qp(device);
            test.connect(qp);
            EXPECT_EQ(qp.perform({IBV_WR_RDMA_WRITE}).status, IBV_WC_SUCCESS);
            test.tell('.');
            stop(qp);
        }
    });
    const Device device;
    for (int attempt = 0; attempt < 10; ++attempt) {
        const Qp late(device, {.timeout = 16, .retries = 3});  // outlasts the time between pauses
        early.connect(late);
        early.hear<char>();
        std::this_thread::sleep_for(2ms);
        if (late.perform({IBV_WR_RDMA_WRITE}).status == IBV_WC_SUCCESS) return;
    }
    ADD_FAILURE() << "the QP had stopped each time";
}

TEST(StoppingAQp, ByTheErrorStateLeavesThePeerTimeForALastWrite) {
    expect_late_write_to_succeed([](const Qp& qp) { qp.enter(IBV_QPS_ERR); });
}

TEST(StoppingAQp, ByDestroyingItLeavesThePeerTimeForALastWrite) {
    expect_late_write_to_succeed([](Qp& qp) { qp.qp.reset(); });
}

}  // namespace
}  // namespace softhca::tests
