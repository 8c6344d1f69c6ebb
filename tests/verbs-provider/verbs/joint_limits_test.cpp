// The limits that ibv_query_device advertises hold together, also when faults lower them.
#include "tests/verbs-provider/verbs/support.hpp"

namespace softhca::tests {
namespace {

class JointLimits : public VerbsTest {
protected:
    /// Each end takes its two read depths from the fields of the same names.
    void connect_at_full_depth(const Qp& qp, const Qp& peer) const {
        qp.enter(IBV_QPS_INIT);
        Transition receiving = qp.transition(IBV_QPS_RTR, peer.address());
        receiving.attributes.max_dest_rd_atomic = static_cast<std::uint8_t>(limits.max_qp_rd_atom);
        must(qp.try_modify(receiving), "entering RTR");
        Transition sending = qp.transition(IBV_QPS_RTS);
        sending.attributes.max_rd_atomic = static_cast<std::uint8_t>(limits.max_qp_init_rd_atom);
        must(qp.try_modify(sending), "entering RTS");
    }

    void expect_deepest_fetches_to_succeed() const {
        const auto count = static_cast<std::uint32_t>(2 * limits.max_qp_init_rd_atom);
        const QpOptions options{.capacity = {count, 1, 1, 1, 0},
                                .cq_entries = static_cast<int>(count)};
        const Qp a(device, options), b(device);
        connect_at_full_depth(a, b);
        connect_at_full_depth(b, a);
        EXPECT_EQ(a.query().max_rd_atomic, limits.max_qp_init_rd_atom);
        constexpr std::size_t size = 64 * 1024;
        const Buffer local(device, size + 8 * count), remote(device, size);
        for (std::uint32_t id = 0; id < count; id += 2) {
            a.post({IBV_WR_RDMA_READ, {local.part(0, size)}, remote.remote(), id});
            a.post({IBV_WR_ATOMIC_FETCH_AND_ADD,
                    {local.part(size + 8 * id, 8)},
                    remote.remote(),
                    id + 1});
        }
        for (std::uint32_t id = 0; id < count; ++id) ASSERT_THAT(a.next(), Succeeded(id));
    }

    const ibv_device_attr limits = device.limits();
};

TEST_F(JointLimits, BothReadDepths) {
    expect_deepest_fetches_to_succeed();
}

TEST_F(JointLimits, BothReadDepthsWhenTheRespondersIsLowered) {
    if (rerun_with({"--fault", "max_qp_rd_atom=2"})) return;
    ASSERT_EQ(limits.max_qp_rd_atom, 2);
    expect_deepest_fetches_to_succeed();
}

TEST_F(JointLimits, DeepestQueuesWithTheLongestListsAndInlineData) {
    const auto depth = static_cast<std::uint32_t>(limits.max_qp_wr);
    const auto entries = static_cast<std::uint32_t>(limits.max_sge);
    ibv_srq_init_attr shape{.attr = {static_cast<std::uint32_t>(limits.max_srq_wr),
                                     static_cast<std::uint32_t>(limits.max_srq_sge)}};
    const auto srq = own(ibv_create_srq(device.pd.get(), &shape));
    const Pair pair(device, {.capacity = {depth, depth, entries, entries, 1024}},
                    {.srq = srq.get()});
    const std::uint32_t piece = 1024 / entries;
    Buffer source(device, std::size_t{piece} * entries);
    const Buffer target(device, source.bytes.size());
    source.fill();
    std::vector<ibv_sge> gather, scatter;
    for (std::size_t i = 0; i < entries; ++i) {
        gather.push_back(source.part(i * piece, piece));
        scatter.push_back(target.part(i * piece, piece));
    }
    must(try_receive(srq.get(), scatter), "ibv_post_srq_recv");
    EXPECT_THAT(pair.a.perform({.local = gather, .flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE}),
                Succeeded());
    EXPECT_THAT(pair.b.next(), Succeeded());
    EXPECT_EQ(target.bytes, source.bytes);
}

}  // namespace
}  // namespace softhca::tests
