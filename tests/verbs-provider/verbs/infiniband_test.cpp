// Verbs on an InfiniBand fabric, with its built-in manager.

#include <endian.h>

#include "tests/verbs-provider/verbs/support.hpp"

namespace softhca::tests {
namespace {

const Command two_on_infiniband{"--link-layer", "infiniband", "--address",
                                "127.0.0.2",    "--address",  "127.0.0.3"};

ibv_ah_attr by_lid(const Device& peer) {
    return {.dlid = peer.port().lid, .sl = 3, .port_num = 1};
}

void connect_by(const Qp& qp, const ibv_ah_attr& vector, const Qp& peer,
                std::uint16_t pkey_index = 0) {
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
        Transition change = qp.transition(state, {.qpn = peer.qp->qp_num});
        change.attributes.ah_attr = vector;
        change.attributes.pkey_index = pkey_index;
        must(qp.try_modify(change), "ibv_modify_qp");
    }
}

TEST(Infiniband, PortsAreActiveAtOnceWithLidsAndGidsOfTheirOwn) {
    if (rerun_with(two_on_infiniband)) return;
    const std::array devices{Device(0), Device(1)};
    for (const Device& device : devices) {
        const ibv_port_attr port = device.port();
        EXPECT_EQ(port.link_layer, IBV_LINK_LAYER_INFINIBAND);
        EXPECT_EQ(port.state, IBV_PORT_ACTIVE);
        EXPECT_NE(port.sm_lid, 0);
        ibv_gid gid{};
        __be16 pkey = 0;
        must(ibv_query_gid(device.context.get(), 1, 0, &gid), "ibv_query_gid");
        must(ibv_query_pkey(device.context.get(), 1, 0, &pkey), "ibv_query_pkey");
        EXPECT_EQ(be64toh(gid.global.subnet_prefix), 0xfe80ULL << 48);
        EXPECT_EQ(gid.global.interface_id, device.limits().node_guid);
        EXPECT_EQ(pkey, 0xffff);
    }
    EXPECT_NE(devices[0].port().lid, devices[1].port().lid);
}

TEST(Infiniband, AConnectionNeedsTheRightLidAndAValidPkey) {
    if (rerun_with(two_on_infiniband)) return;
    const Device left(0), right(1);
    Buffer source(left, 5000);
    const Buffer target(right, 5000);
    source.fill();
    const auto write_by = [&](const ibv_ah_attr& vector, std::uint16_t pkey_index) {
        const Qp a(left, {.timeout = 12, .retries = 3}), b(right);
        connect_by(a, vector, b);
        connect_by(b, by_lid(left), a, pkey_index);
        return a.perform({IBV_WR_RDMA_WRITE, {source.all()}, target.remote()}).status;
    };
    const Messages messages;
    EXPECT_EQ(write_by({.dlid = 999, .port_num = 1}, 0), IBV_WC_RETRY_EXC_ERR);
    EXPECT_EQ(write_by(by_lid(left), 0), IBV_WC_RETRY_EXC_ERR);
    EXPECT_EQ(write_by(by_lid(right), 1), IBV_WC_RETRY_EXC_ERR);
    EXPECT_THAT(messages.lines(), ElementsAre(HasSubstr("LID 999"), HasSubstr("is at 127.0.0.3"),
                                              HasSubstr("P_Key")));
    EXPECT_GT(right.port().bad_pkey_cntr, 0);
    EXPECT_TRUE(target.is_zero());
    EXPECT_EQ(write_by(by_lid(right), 0), IBV_WC_SUCCESS);
    EXPECT_EQ(target.bytes, source.bytes);
}

TEST(Infiniband, AGrhMustNameAGidOfThePortAtItsLid) {
    if (rerun_with(two_on_infiniband)) return;
    const Device left(0), right(1);
    const auto write_to_gid_of = [&](const Device& named) {
        ibv_ah_attr vector = by_lid(right);
        vector.is_global = 1;
        must(ibv_query_gid(named.context.get(), 1, 0, &vector.grh.dgid), "ibv_query_gid");
        const Qp a(left, {.timeout = 12, .retries = 3}), b(right);
        connect_by(a, vector, b);
        connect_by(b, by_lid(left), a);
        return a.perform({IBV_WR_RDMA_WRITE}).status;
    };
    const Messages messages;
    EXPECT_EQ(write_to_gid_of(right), IBV_WC_SUCCESS);
    EXPECT_EQ(write_to_gid_of(left), IBV_WC_RETRY_EXC_ERR);
    EXPECT_THAT(messages.lines(), ElementsAre(HasSubstr("ah_attr.grh.dgid is fe80:")));
}

TEST(Infiniband, ADatagramTellsItsSourceAndHasAGrhOnlyIfItWasGivenOne) {
    if (rerun_with(two_on_infiniband)) return;
    const Device left(0), right(1);
    const Qp a(left, {.type = IBV_QPT_UD}), b(right, {.type = IBV_QPT_UD});
    a.connect({});
    b.connect({});
    for (const bool is_global : {false, true}) {
        ibv_ah_attr vector = by_lid(right);
        vector.is_global = is_global;
        must(ibv_query_gid(right.context.get(), 1, 0, &vector.grh.dgid), "ibv_query_gid");
        const Handle<ibv_ah> ah = own(ibv_create_ah(left.pd.get(), &vector));
        Buffer room(right, 40);
        b.receive({room.all()});
        a.perform({.to = {ah.get(), b.qp->qp_num}});
        ibv_wc arrival = b.next();
        EXPECT_THAT(arrival, Succeeded());
        EXPECT_EQ(arrival.slid, left.port().lid);
        EXPECT_EQ(arrival.sl, 3);
        EXPECT_EQ((arrival.wc_flags & IBV_WC_GRH) != 0, is_global);
        EXPECT_EQ(room.is_zero(), !is_global);

        auto* grh = reinterpret_cast<ibv_grh*>(room.bytes.data());
        const Handle<ibv_ah> back = own(ibv_create_ah_from_wc(right.pd.get(), &arrival, grh, 1));
        const Buffer answer(left, 40);
        a.receive({answer.all()});
        b.perform({.to = {back.get(), arrival.src_qp}});
        EXPECT_THAT(a.next(), Succeeded());
    }
}

TEST(Infiniband, ADatagramReachesAQpByNoLidButThatOfItsPort) {
    if (rerun_with(two_on_infiniband)) return;
    const Device left(0), right(1);
    const Qp a(left, {.type = IBV_QPT_UD}), b(right, {.type = IBV_QPT_UD});
    a.connect({});
    b.connect({});
    const Buffer room(right, 40);
    b.receive({room.all()});
    const std::array<std::uint16_t, 5> lids{999, 0xc001, 0xffff, left.port().lid, right.port().lid};
    // The service level tells which has arrived.
    for (std::uint8_t level = 0; const std::uint16_t lid : lids) {
        ibv_ah_attr vector{.dlid = lid, .sl = level++, .port_num = 1};
        const Handle<ibv_ah> ah = own(ibv_create_ah(left.pd.get(), &vector));
        EXPECT_THAT(a.perform({.to = {ah.get(), b.qp->qp_num}}), Succeeded());
    }
    EXPECT_EQ(b.next().sl, lids.size() - 1);
}

TEST(Infiniband, PortsWaitInInitForAnExternalManager) {
    if (rerun_with({"--link-layer", "infiniband", "--subnet-manager", "external"})) return;
    const ibv_port_attr port = Device().port();
    EXPECT_EQ(port.state, IBV_PORT_INIT);
    EXPECT_EQ(port.lid, 0);
}

TEST(Infiniband, TheOtherLinkLayerIsRefusedWithTheReason) {
    const Outcome outcome = run(
        {SOFTHCA_COMMAND, "run", "--address", "127.0.0.9", "--link-layer", "infiniband", "true"},
        {{"SOFTHCA_FABRIC", std::getenv("SOFTHCA_FABRIC")}});
    EXPECT_EQ(outcome.status, 2);
    EXPECT_THAT(outcome.output, HasSubstr("in use with ethernet"));
}

}  // namespace
}  // namespace softhca::tests
