// The checks of --strict on destroying objects, closing the device and exiting.
#include <cstdlib>
#include <thread>
#include <tuple>

#include "tests/verbs-provider/verbs/strict_support.hpp"

namespace softhca::tests::strict_programs {
namespace {

void acknowledge_late(bool bug) {
    const Device device;
    const Handle<ibv_comp_channel> channel = own(ibv_create_comp_channel(device.context.get()));
    std::jthread other;
    const Pair pair(device, {.channel = channel.get()});
    must(ibv_req_notify_cq(pair.a.cq, 0), "ibv_req_notify_cq");
    pair.a.perform({IBV_WR_RDMA_WRITE});
    ibv_cq* cq = nullptr;
    void* context = nullptr;
    must(ibv_get_cq_event(channel.get(), &cq, &context), "ibv_get_cq_event");
    if (bug) return;
    other = std::jthread([cq] {
        std::this_thread::sleep_for(std::chrono::milliseconds(50));
        ibv_ack_cq_events(cq, 1);
    });
}

void exit_untidily(bool bug) {
    if (const Scene scene; bug) std::exit(0);
    std::exit(0);
}

[[gnu::noinline]] void destroy_cq_too_early(ibv_cq* cq) {
    EXPECT_EQ(ibv_destroy_cq(cq), EBUSY);
}

void close_after_refusal(bool bug) {
    const Device device;
    Qp qp(device);
    destroy_cq_too_early(qp.cq);
    if (bug) std::ignore = qp.own_cq.release();
}

/// The PD is refused too, but only because the region is left.
void exit_after_refusal(bool bug) {
    {
        const Device device;
        const Buffer buffer(device, 64, full_access | IBV_ACCESS_MW_BIND);
        const Handle<ibv_mw> window = own(ibv_alloc_mw(device.pd.get(), IBV_MW_TYPE_1));
        const Pair pair(device);
        ibv_mw_bind binding{.send_flags = IBV_SEND_SIGNALED,
                            .bind_info = {buffer.mr.get(), buffer.all().addr, 64, remote_access}};
        must(ibv_bind_mw(pair.a.qp.get(), window.get(), &binding), "ibv_bind_mw");
        succeed(pair.a);
        EXPECT_EQ(ibv_dereg_mr(buffer.mr.get()), EBUSY);
        EXPECT_EQ(ibv_dealloc_pd(device.pd.get()), EBUSY);
        if (bug) std::exit(0);
    }
    std::exit(0);
}

TEST(StrictTeardown, ReportsADestroyThatWaitsForAnAcknowledgement) {
    if (rerun_with({"--strict"})) return;
    expect_finding(acknowledge_late, "unacknowledged-event",
                   "1 event that was read but never acknowledged");
}

TEST(StrictTeardown, ReportsARefusedDestroyWhenTheDeviceIsClosed) {
    if (rerun_with({"--strict", "--quiet"})) return;
    EXPECT_THAT(expect_finding(close_after_refusal, "refused-destroy",
                               "ibv_destroy_cq failed with EBUSY, and the CQ was never destroyed"),
                HasStack("refused", "destroy_cq_too_early"));
}

TEST(StrictTeardown, ReportsTheFirstRefusedDestroyAtExit) {
    if (rerun_with({"--strict", "--quiet"})) return;
    expect_finding(exit_after_refusal, "refused-destroy", "ibv_dereg_mr failed with EBUSY");
}

TEST(StrictTeardown, OnlyWarnsOfLeaks) {
    if (rerun_with({"--strict"})) return;
    expect_clean([] { exit_untidily(false); });
    const Outcome outcome = outcome_of([] { exit_untidily(true); });
    EXPECT_EQ(outcome.status, 0);
    EXPECT_THAT(outcome.output,
                HasSubstr("not freed at exit: 1 context, 1 PD, 2 MRs, 2 CQs, 2 QPs"));
}

TEST(StrictTeardown, ItsChecksCanBeSwitchedOff) {
    if (rerun_with({"--strict=no-refused-destroy,no-leaks"})) return;
    for (const auto program : {close_after_refusal, exit_after_refusal}) {
        const Outcome outcome = outcome_of([&] { program(true); });
        EXPECT_EQ(outcome.status, 0);
        EXPECT_THAT(outcome.output, ::testing::Not(HasSubstr("strict")));
    }
}

}  // namespace
}  // namespace softhca::tests::strict_programs
