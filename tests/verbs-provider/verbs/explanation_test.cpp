// What softhca says of a failure is its real cause, and the cure.
#include "tests/support/scratch_fabric.hpp"
#include "tests/verbs-provider/verbs/support.hpp"

namespace softhca::tests {
namespace {

using ::testing::Contains;
using ::testing::Not;

/// What is said when an empty write of this QP runs out of retries.
std::string why_write_fails(const Qp& qp) {
    const Messages messages;
    EXPECT_EQ(qp.perform({IBV_WR_RDMA_WRITE}).status, IBV_WC_RETRY_EXC_ERR);
    const std::vector<std::string> lines = messages.lines();
    return lines.empty() ? "" : lines.back();
}

const auto advises_one_fabric = HasSubstr("give both the same --fabric");

/// The peer is the first QP of a program on another fabric, and ours is the first here.
class TwoFabrics : public ::testing::Test {
protected:
    QpAddress address_elsewhere() {
        const Peer program([&](const SideChannel& test) {
            setenv("SOFTHCA_FABRIC", other.folder().c_str(), 1);
            const Device its_device;
            test.tell(Qp(its_device).address());
        });
        return program.hear<QpAddress>();
    }

    ScratchFabric other;
    const QpAddress peer = address_elsewhere();
    const Device device;
};

TEST_F(TwoFabrics, AnRcQpIsToldWhenItsRetriesRunOut) {
    const Qp qp(device, impatient);
    qp.connect(peer);
    EXPECT_THAT(why_write_fails(qp), AllOf(HasSubstr("has not given out that number"),
                                           advises_one_fabric, Not(HasSubstr("is in ERR"))));
}

TEST_F(TwoFabrics, AnUnreliableQpIsToldOnceAndDoesNotHearItself) {
    for (const ibv_qp_type type : {IBV_QPT_UD, IBV_QPT_UC}) {
        const Qp qp(device, {.type = type});
        ibv_ah_attr vector = qp.transition(IBV_QPS_RTR, peer).attributes.ah_attr;
        const Handle<ibv_ah> ah = own(ibv_create_ah(device.pd.get(), &vector));
        const Buffer inbox(device, 64);
        qp.connect(peer);
        qp.receive({inbox.all()}, 9);
        const Messages messages;
        for (int i = 0; i < 3; ++i)
            EXPECT_THAT(qp.perform({.to = {ah.get(), peer.qpn}}), Succeeded());
        EXPECT_THAT(messages.lines(),
                    ElementsAre(AllOf(HasSubstr("are lost"), advises_one_fabric)));
    }
}

TEST_F(TwoFabrics, AnUnreliableQpIsToldAlsoIfItsOnlyMessageIsDelayed) {
    if (rerun_with({"--fault", "delay=1ms"})) return;
    const Qp qp(device, {.type = IBV_QPT_UC});
    qp.connect(peer);
    const Messages messages;
    EXPECT_THAT(qp.perform({}), Succeeded());
    EXPECT_TRUE(eventually([&] { return !messages.lines().empty(); }));
    EXPECT_THAT(messages.lines(), ElementsAre(AllOf(HasSubstr("are lost"), advises_one_fabric)));
}

TEST(Explanations, AQpThatSendsToItselfIsNotCalledThePeer) {
    const Device device;
    const Qp qp(device, impatient);
    qp.enter(IBV_QPS_INIT);
    qp.enter(IBV_QPS_RTR, qp.address());
    Transition to_send = qp.transition(IBV_QPS_RTS, qp.address());
    to_send.attributes.sq_psn -= 1000;
    must(qp.try_modify(to_send), "ibv_modify_qp");
    EXPECT_THAT(why_write_fails(qp),
                AllOf(HasSubstr("this QP's own number"), Not(HasSubstr("is in ERR"))));
}

TEST(Explanations, AQpThatRefusesItsOwnWriteIsNotCalledThePeer) {
    const Device device;
    const Buffer buffer(device, 8);
    const Qp qp(device);
    qp.connect(qp.address());
    const Messages messages;
    EXPECT_NE(qp.perform({IBV_WR_RDMA_WRITE, {buffer.all()}, {.key = 1}}).status, IBV_WC_SUCCESS);
    EXPECT_THAT(messages.lines(), Contains(HasSubstr("own number")));
}

TEST(Explanations, AnUnrelatedQpWithThatNumberIsNotCalledThePeer) {
    const Device device;
    const Pair unrelated(device);
    unrelated.b.enter(IBV_QPS_ERR);
    const Qp qp(device, impatient);
    qp.connect(unrelated.b.address());
    EXPECT_THAT(why_write_fails(qp),
                AllOf(HasSubstr("not to this one"), Not(HasSubstr("is in ERR"))));
}

TEST(Explanations, APeerWhoseProcessHasEndedIsNotSoughtOnAnotherFabric) {
    const Device device;
    Peer program([](const SideChannel& test) {
        const Device its_device;
        test.tell(Qp(its_device).address());
    });
    const Qp qp(device, impatient);
    qp.connect(program.hear<QpAddress>());
    program.wait();
    EXPECT_THAT(why_write_fails(qp),
                AllOf(HasSubstr("process has ended"), Not(advises_one_fabric)));
}

TEST(Explanations, APeerInErrorIsNamedWithNoWordOfFabrics) {
    const Device device;
    const Pair pair(device, impatient);
    pair.b.enter(IBV_QPS_ERR);
    EXPECT_THAT(why_write_fails(pair.a), AllOf(HasSubstr("is in ERR"), Not(advises_one_fabric)));
}

TEST(Explanations, ALocalPortThatIsDownIsNamed) {
    const Device device;
    const Pair pair(device, impatient);
    change_faults({"add", "port-down"});
    EXPECT_THAT(why_write_fails(pair.a),
                AllOf(HasSubstr("the local port is down, by a port-down fault"),
                      HasSubstr("IBV_EVENT_PORT_ACTIVE"), Not(HasSubstr("frames"))));
}

TEST(Explanations, APeersPortThatIsDownIsNamedEvenIfItsQpHasFailedFirst) {
    if (rerun_with({"--address", "127.0.0.2", "--address", "127.0.0.3"})) return;
    const Device near(0), far(1);
    const Qp qp(near, impatient), peer(far, impatient);
    qp.connect(peer.address());
    peer.connect(qp.address());
    change_faults({"add", "port-down,adapter=127.0.0.3"});
    EXPECT_THAT(why_write_fails(peer), HasSubstr("the local port is down"));
    EXPECT_THAT(why_write_fails(qp),
                AllOf(HasSubstr("the peer, QP"), HasSubstr("a port-down fault has taken down"),
                      Not(HasSubstr("frames"))));
}

TEST(Explanations, ALidThatNoPortHasIsNamed) {
    if (rerun_with({"--link-layer", "infiniband"})) return;
    const Device device;
    const Qp qp(device, impatient);
    qp.enter(IBV_QPS_INIT);
    Transition astray = qp.transition(IBV_QPS_RTR, {.qpn = qp.qp->qp_num});
    astray.attributes.ah_attr = {.dlid = 99, .port_num = 1};
    must(qp.try_modify(astray), "ibv_modify_qp");
    qp.enter(IBV_QPS_RTS);
    EXPECT_THAT(why_write_fails(qp),
                AllOf(HasSubstr("no port has the LID 99"), advises_one_fabric));
}

TEST(Explanations, AnAddressThatHasChangedIsNamed) {
    const Device device;
    const Pair pair(device, impatient);
    change_faults({"add", "address-change=127.0.0.9"});
    EXPECT_THAT(why_write_fails(pair.a),
                AllOf(HasSubstr("address-change fault"), Not(HasSubstr("frames"))));
}

TEST(Explanations, StrictModeCallsNoOrdinaryRegionOnDemand) {
    if (rerun_with({"--strict"})) return;
    const Messages messages;
    Peer([](const SideChannel&) {
        const Device device;
        const Buffer source(device, 64);
        SparseBuffer target(device, 1 << 20, full_access);
        target.truncate(1 << 19);
        Pair(device).a.perform({IBV_WR_RDMA_WRITE, {source.all()}, target.remote(1 << 19)});
    }).wait();
    EXPECT_THAT(messages.lines(), Contains(AllOf(HasSubstr("unmapped while registered"),
                                                 HasSubstr("deregister memory before"))));
    EXPECT_THAT(messages.lines(), Not(Contains(HasSubstr("on-demand"))));
}

TEST(Explanations, WhatIsNotSupportedIsCalledByItsName) {
    if (rerun_with({"--verbose"})) return;
    const Device device;
    const Handle<ibv_cq> cq = device.create_cq(1);
    const Messages messages;
    const ibv_qp_init_attr_ex usual{.send_cq = cq.get(),
                                    .recv_cq = cq.get(),
                                    .qp_type = IBV_QPT_RC,
                                    .comp_mask = IBV_QP_INIT_ATTR_PD |
                                                 IBV_QP_INIT_ATTR_CREATE_FLAGS |
                                                 IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                                    .pd = device.pd.get()};
    std::array wanted{usual, usual, usual, usual};
    wanted[0].qp_type = IBV_QPT_DRIVER;
    wanted[1].comp_mask |= IBV_QP_INIT_ATTR_RX_HASH;
    wanted[2].create_flags = IBV_QP_CREATE_SCATTER_FCS | IBV_QP_CREATE_SOURCE_QPN;
    wanted[3].send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_TSO;
    for (ibv_qp_init_attr_ex& one : wanted) ibv_create_qp_ex(device.context.get(), &one);
    ibv_cq_init_attr_ex tagged{.cqe = 1, .wc_flags = IBV_WC_EX_WITH_TM_INFO};
    ibv_create_cq_ex(device.context.get(), &tagged);
    const Qp qp(device);
    Transition limited = qp.transition(IBV_QPS_INIT);
    limited.mask |= IBV_QP_RATE_LIMIT;
    qp.try_modify(limited);
    EXPECT_THAT(messages.lines(),
                ElementsAre(HasSubstr("IBV_QPT_DRIVER"), HasSubstr("IBV_QP_INIT_ATTR_RX_HASH"),
                            HasSubstr("IBV_QP_CREATE_SCATTER_FCS | IBV_QP_CREATE_SOURCE_QPN"),
                            HasSubstr("has IBV_QP_EX_WITH_TSO,"),
                            HasSubstr("IBV_WC_EX_WITH_TM_INFO"), HasSubstr("IBV_QP_RATE_LIMIT")));
}

}  // namespace
}  // namespace softhca::tests
