// Multicast in a process that has several adapters with ports.
#include <bit>

#include "tests/transport/wire/frames.hpp"
#include "tests/verbs-provider/verbs/addressing.hpp"
#include "tests/verbs-provider/verbs/lan.hpp"

namespace softhca::tests {
namespace {

/// A UD QP that is attached to the group.
struct GroupMember {
    GroupMember(Device opened, const ibv_gid& its_group)
        : device(std::move(opened)), group(its_group) {
        qp.connect({});
        for (int i = 0; i < 8; ++i) qp.receive({inbox.all()});
        must(ibv_attach_mcast(qp.qp.get(), &group, 0), "ibv_attach_mcast");
    }
    GroupMember(const GroupMember&) = delete;
    ~GroupMember() { EXPECT_EQ(ibv_detach_mcast(qp.qp.get(), &group, 0), 0); }

    void send(std::uint32_t number) const {
        qp.post({.opcode = IBV_WR_SEND_WITH_IMM,
                 .flags = 0,
                 .immediate = number,
                 .to = {ah.get(), 0xffffff}});
    }
    std::uint32_t next() const { return qp.next().imm_data; }

    Device device;
    ibv_gid group;
    Buffer inbox{device, grh_size};
    Qp qp{device, {.type = IBV_QPT_UD}};
    Handle<ibv_ah> ah = create_ah(device.pd.get(), vector_to(group));
};

using SeveralPorts = Lan;

TEST_P(SeveralPorts, ADatagramForAGroupArrivesOnceOnEachAdapterThatHeardIt) {
    const bool is_v4 = GetParam().subnet.ends_with('.');
    const auto group =
        std::bit_cast<ibv_gid>(transport::ip(is_v4 ? "233.252.0.1" : "ff0e::db8:0:1"));
    const std::string on_wire = GetParam().subnet + "3", on_spare = GetParam().subnet + "4";
    const std::string no_dad = is_v4 ? "" : " nodad";
    left->shell(os::text("ip link add spare type veth peer name loose; ip link set loose up;",
                         "ip link set spare up; ip address add ", on_spare, no_dad, " dev spare;",
                         "ip address add ", on_wire, no_dad, " dev wire"));
    ASSERT_TRUE(eventually(
        [&] { return left->shell("ip link show spare").find("state UP") != std::string::npos; }));
    left->address = os::text(on_spare, ',', left->address, ',', on_wire);

    const Peer far([&](const SideChannel& test) {
        const GroupMember member(right->open(), group);
        for (;;) member.send(test.hear<std::uint32_t>());
    });
    const GroupMember apart(left->open(), group), first(Device(1), group), second(Device(2), group);
    const auto expect_on_wire = [&](std::uint32_t number) {
        EXPECT_EQ(first.next(), number);
        EXPECT_EQ(second.next(), number);
    };
    far.tell(1U);
    expect_on_wire(1);
    first.send(2);
    expect_on_wire(2);
    apart.send(3);
    EXPECT_EQ(apart.next(), 3);
    far.tell(4U);
    expect_on_wire(4);
    EXPECT_THAT(completions_in(apart.qp.cq), IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(Network, SeveralPorts,
                         ::testing::Values(udp_link, udp6_link, exclusive_udp_link),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace softhca::tests
