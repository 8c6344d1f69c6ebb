// Rules of Linux's core that hold on every adapter.

#include "tests/support/capability.hpp"
#include "tests/support/edge_watch.hpp"
#include "tests/verbs-provider/verbs/addressing.hpp"

namespace softhca::tests {
namespace {

class LinuxRules : public VerbsTest {
protected:
    int try_create(ibv_qp_type type) const {
        ibv_qp_init_attr shape{.send_cq = cq.get(), .recv_cq = cq.get(), .qp_type = type};
        return error_of(ibv_create_qp(device.pd.get(), &shape));
    }
    int try_qkey(std::uint32_t qkey) const {
        Transition change = datagrams.transition(IBV_QPS_INIT);
        change.attributes.qkey = qkey;
        return datagrams.try_modify(change);
    }

    Messages messages;
    Handle<ibv_cq> cq = device.create_cq(1);
    Qp datagrams{device, {.type = IBV_QPT_UD}};
    ibv_gid group{.raw = {0xff, 0x12, 0x40, 0x1b}};
};

TEST_F(LinuxRules, AControlledQkeyNeedsPrivilege) {
    EXPECT_EQ(try_qkey(0x80000001), os::has_capability(CAP_NET_RAW) ? 0 : EPERM);
    drop_capability(CAP_NET_RAW);
    EXPECT_EQ(try_qkey(0x7fffffff), 0);
    EXPECT_EQ(try_qkey(0x80000000), EPERM);
    EXPECT_EQ(datagrams.query().qkey, 0x7fffffff);
    EXPECT_THAT(messages.lines(), ::testing::Contains(HasSubstr("needs CAP_NET_RAW")));
}

TEST_F(LinuxRules, ARawPacketQpNeedsPrivilegeBeforeItNeedsSupport) {
    EXPECT_EQ(try_create(IBV_QPT_RAW_PACKET), os::has_capability(CAP_NET_RAW) ? EOPNOTSUPP : EPERM);
    drop_capability(CAP_NET_RAW);
    EXPECT_EQ(try_create(IBV_QPT_RAW_PACKET), EPERM);
}

TEST_F(LinuxRules, AnUnknownTypeIsInvalid) {
    EXPECT_EQ(try_create(ibv_qp_type{}), EINVAL);
    ibv_srq_init_attr_ex wanted{.attr = {1, 1},
                                .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD,
                                .srq_type = static_cast<ibv_srq_type>(IBV_SRQT_TM + 1),
                                .pd = device.pd.get()};
    EXPECT_EQ(error_of(ibv_create_srq_ex(device.context.get(), &wanted)), EINVAL);
}

TEST_F(LinuxRules, AnUnknownAttributeIsUnsupportedAndAnAlternatePathOnRoceInvalid) {
    const Pair pair(device);
    EXPECT_EQ(pair.a.try_modify({{}, 1 << 22}), EOPNOTSUPP);
    EXPECT_EQ(pair.a.try_modify({{}, IBV_QP_ALT_PATH}), EINVAL);
}

TEST_F(LinuxRules, AnEmptyGidEntryHasNoData) {
    if (rerun_with({"--address", "127.0.0.2"})) return;
    const auto entries = static_cast<std::uint8_t>(device.port().gid_tbl_len);
    ibv_ah_attr vector = vector_to(datagrams.address().gid, entries - 1);
    EXPECT_EQ(error_of(ibv_create_ah(device.pd.get(), &vector)), ENODATA);
    vector.grh.sgid_index = entries;
    EXPECT_EQ(error_of(ibv_create_ah(device.pd.get(), &vector)), EINVAL);
}

TEST_F(LinuxRules, AGroupIsLeftWithEachLidThatJoinedIt) {
    ibv_qp* qp = datagrams.qp.get();
    for (const std::uint16_t lid : std::array<std::uint16_t, 3>{1, 2, 2})
        ASSERT_EQ(ibv_attach_mcast(qp, &group, lid), 0);
    EXPECT_EQ(ibv_detach_mcast(qp, &group, 3), EINVAL);
    EXPECT_EQ(ibv_detach_mcast(qp, &group, 2), 0);
    EXPECT_EQ(ibv_detach_mcast(qp, &group, 2), EINVAL);
    ASSERT_EQ(ibv_destroy_qp(qp), EBUSY);
    EXPECT_EQ(ibv_detach_mcast(qp, &group, 1), 0);
}

TEST_F(LinuxRules, AGroupOnInfinibandNeedsAMulticastLid) {
    if (rerun_with({"--link-layer", "infiniband"})) return;
    ibv_qp* qp = datagrams.qp.get();
    for (const std::uint16_t lid : std::array<std::uint16_t, 3>{0, 0xbfff, 0xffff})
        EXPECT_EQ(ibv_attach_mcast(qp, &group, lid), EINVAL) << lid;
    ASSERT_EQ(ibv_attach_mcast(qp, &group, 0xc000), 0);
    EXPECT_EQ(ibv_detach_mcast(qp, &group, 0xc000), 0);
}

TEST_F(LinuxRules, EachEventIsAnEdgeWhileEarlierOnesLieUnread) {
    const auto channel = own(ibv_create_comp_channel(device.context.get()));
    const auto srq = create_srq(device.pd.get());
    const EdgeWatch completions(channel->fd);
    const EdgeWatch asynchronous(device.context->async_fd);
    const QpOptions options{.channel = channel.get(), .srq = srq.get()};
    for (const Qp& qp : std::array{Qp(device, options), Qp(device, options), Qp(device, options)}) {
        EXPECT_FALSE(completions.has_edge());
        EXPECT_FALSE(asynchronous.has_edge());
        qp.enter(IBV_QPS_INIT);
        qp.enter(IBV_QPS_ERR);  // which raises QP_LAST_WQE_REACHED
        must(ibv_req_notify_cq(qp.cq, 0), "ibv_req_notify_cq");
        qp.post({});
        EXPECT_TRUE(completions.has_edge(default_limit));
        EXPECT_TRUE(asynchronous.has_edge(default_limit));
    }
}

}  // namespace
}  // namespace softhca::tests
