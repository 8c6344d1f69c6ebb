// What the engine does with frames that no verbs program could send it.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstring>
#include <shared_mutex>

#include "device/link/ring_link.hpp"
#include "device/queues/queue_pair.hpp"
#include "os/unix_socket.hpp"
#include "tests/support/scratch_fabric.hpp"
#include "tests/transport/wire/frames.hpp"

namespace softhca::device {
namespace {

using tests::eventually;
using transport::Buffer;
using transport::Opcode;
using transport::Psn;

/// A QP in RTR, whose peer is the test: a member of the fabric that writes frames by hand.
class HandmadeFrames : public ::testing::Test {
protected:
    HandmadeFrames() {
        ibv_qp_attr changes{.qp_state = IBV_QPS_INIT,
                            .path_mtu = IBV_MTU_1024,
                            .dest_qp_num = own_qpn,
                            .ah_attr = {.grh = {.sgid_index = 1}, .is_global = 1, .port_num = 1},
                            .port_num = 1};
        std::memcpy(&changes.ah_attr.grh.dgid, &address, sizeof(ibv_gid));
        qp.modify(changes, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
        changes.qp_state = IBV_QPS_RTR;
        qp.modify(changes, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                               IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
        ibv_recv_wr receive{};
        ibv_recv_wr* bad = nullptr;
        qp.post_receive(&receive, &bad);
    }

    transport::Packet send_only(std::uint32_t psn = 0) const {
        return {.ack_request = true, .destination_qp = qp.number(), .psn = Psn(psn)};
    }
    Buffer frame_of(const transport::Packet& packet) const {
        return transport::build_frame({address, address}, packet);
    }
    void inject(const Buffer& frame) {
        std::ranges::copy(frame, ring->reserve(frame.size(), transport::Traffic::data));
        ring->commit();
        ring->flush();
    }

    /// Also shows that all frames before it have been dealt with.
    void expect_a_send_to_arrive() {
        EXPECT_EQ(qp.query().rq_psn, 0);
        inject(frame_of(send_only()));
        ibv_wc completion{};
        ASSERT_TRUE(eventually([&] { return cq.poll({&completion, 1}) == 1; }));
        EXPECT_EQ(completion.status, IBV_WC_SUCCESS);
        EXPECT_EQ(qp.query().rq_psn, 1);
    }

    std::uint64_t dropped(fabric::Counter why) {
        const fabric::StatsCopy stats =
            fabric::StatsCopy::read(member.folder().state(), engine.membership().id()).value();
        return stats.process.ports[0].counters[why] + stats.qps.at(0).counters[why];
    }

    tests::ScratchFabric fabric;
    ProcessState process_state{fabric.settings()};
    Context context{process_state, process_state.view().devices[0]};
    ProtectionDomain domain{context};
    CompletionQueue cq{context, 4, {}, nullptr};
    QueuePair qp{
        context,
        {.domain = &domain, .send_cq = &cq, .receive_cq = &cq, .capacity = {1, 1, 1, 1, 0}},
        nullptr};
    Engine& engine = process_state.engine_for(context.adapter());
    transport::IpAddress address = context.adapter().gids[1];

    fabric::Membership member{fabric.settings(), process_state.view()};
    std::uint32_t own_qpn = member.lease_block();
    std::unique_ptr<Transmitter> ring =
        create_ring(member.connect_to(member.owner_of(qp.number())));
};

TEST_F(HandmadeFrames, TruncatedOnesAreCountedAndDropped) {
    const Buffer whole = frame_of(send_only());
    for (auto end = whole.begin() + 1; end != whole.end(); ++end) inject({whole.begin(), end});
    expect_a_send_to_arrive();
    EXPECT_EQ(dropped(fabric::Counter::malformed) + dropped(fabric::Counter::stray),
              whole.size() - 1);
}

TEST_F(HandmadeFrames, MalformedOneIsCountedAndDropped) {
    constexpr std::size_t opcode_offset = 28;
    Buffer frame = frame_of(send_only());
    frame[opcode_offset] = static_cast<std::uint8_t>(Opcode::write_only);  // but it has no RETH
    inject(frame);
    expect_a_send_to_arrive();
    EXPECT_EQ(dropped(fabric::Counter::malformed), 1);
}

TEST_F(HandmadeFrames, BadIcrcIsCountedAndDropped) {
    Buffer frame = frame_of(send_only());
    frame.back() ^= 1;
    inject(frame);
    expect_a_send_to_arrive();
    EXPECT_EQ(dropped(fabric::Counter::bad_icrc), 1);
}

TEST_F(HandmadeFrames, StraysAreDroppedAlsoAfterAFrameHasSetThePrediction) {
    expect_a_send_to_arrive();
    std::array<transport::Packet, 2> strays{send_only(), send_only()};
    strays[0].service = transport::Service::uc;
    strays[1].pkey = 0x8001;
    for (const transport::Packet& packet : strays) inject(frame_of(packet));
    inject(transport::build_frame({transport::ip("198.51.100.7"), address}, send_only()));
    inject(transport::build_frame({address, transport::ip("198.51.100.7")}, send_only()));
    EXPECT_TRUE(eventually([&] { return dropped(fabric::Counter::stray) == strays.size() + 2; }));

    qp.modify({.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
    inject(frame_of(send_only()));
    EXPECT_TRUE(eventually([&] { return dropped(fabric::Counter::stray) == strays.size() + 3; }));
}

TEST_F(HandmadeFrames, StraysAreCountedAndDropped) {
    std::array<transport::Packet, 4> strays{send_only(), send_only(), send_only(), send_only()};
    strays[0].destination_qp += 1;
    strays[1].destination_qp = 0xffffff;
    strays[2].service = transport::Service::uc;
    strays[3].pkey = 0x8001;
    for (const transport::Packet& packet : strays) inject(frame_of(packet));
    inject(transport::build_frame({transport::ip("198.51.100.7"), address}, send_only()));
    expect_a_send_to_arrive();
    EXPECT_TRUE(eventually([&] { return dropped(fabric::Counter::stray) == strays.size() + 1; }));
}

}  // namespace
}  // namespace softhca::device
