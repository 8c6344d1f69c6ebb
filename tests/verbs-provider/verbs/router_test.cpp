// Two machines with a router between them, and what softhca says when that breaks RoCE.
#include "tests/verbs-provider/verbs/lan.hpp"

namespace softhca::tests {
namespace {

using ::testing::Contains;
using ::testing::Not;

/// All interfaces carry frames of a path MTU of 4096.
class Routed : public LinkTest {
protected:
    void SetUp() override {
        LinkTest::SetUp();
        if (IsSkipped()) return;
        router.emplace().shell(
            "echo 1 >/proc/sys/net/ipv4/ip_forward; echo 0 "
            ">/proc/sys/net/ipv6/conf/default/accept_dad;"
            "echo 1 >/proc/sys/net/ipv6/conf/all/forwarding");
        plug_in(left.emplace(GetParam(), 1), "to-left", address(2));
        plug_in(right.emplace(GetParam(), 129), "to-right", address(130));
    }

    static std::string address(int number) { return os::text(GetParam().subnet, number); }

    void add_rule(std::string_view chain, std::string_view rule) const {
        router->shell(
            os::text("nft 'table inet lab { chain only { type ", chain, "; ", rule, "; }; }'"));
    }
    void masquerade_left() const {
        add_rule("nat hook postrouting priority 100", "oifname to-right masquerade");
    }

    /// Connects a QP on the left to one on the right, which lends it a block of memory.
    struct Connection {
        Connection(const Routed& test, const QpOptions& options)
            : lender([&](const SideChannel& borrower) {
                  const Device its_device = test.right->open();
                  const Buffer its_block(its_device, 1 << 16);
                  const Qp its_qp(its_device, options);
                  borrower.connect(its_qp);
                  borrower.tell(its_block.remote());
                  for (;;) pause();
              }),
              device(test.left->open()),
              buffer(device, 1 << 16),
              qp(device, options) {
            lender.connect(qp);
            block = lender.hear<Remote>();
        }

        ibv_wc_status perform(ibv_wr_opcode opcode) const {
            return qp.perform({opcode, {buffer.all()}, block}).status;
        }

        Peer lender;
        Device device;
        Buffer buffer;
        Qp qp;
        Remote block;
    };

    /// A keeper's lines take a moment to reach the programs.
    static void expect_once(const Messages& messages, const ::testing::Matcher<std::string>& line) {
        eventually([&] { return ::testing::Matches(Contains(line))(messages.lines()); });
        EXPECT_THAT(messages.lines(), Contains(line).Times(1));
    }

    std::optional<Host> router;
    std::optional<Machine> left, right;

private:
    void plug_in(Machine& machine, const std::string& socket, const std::string& gateway) const {
        const bool is_v6 = gateway.find(':') != std::string::npos;
        const std::string prefix = is_v6 ? "/120" : "/25";
        const std::string rest = prefix + (is_v6 ? " nodad" : "") + " dev ";
        router->shell(os::text("ip link add ", socket, " mtu 4200 type veth peer name wire netns ",
                               machine.pid(), "; ip link set ", socket, " up; ip address add ",
                               gateway, rest, socket));
        machine.shell(os::text("ip link set wire addrgenmode none gso_max_segs 1 mtu 4200 up;",
                               "ip address add ", machine.address, rest,
                               "wire; ip route add default via ", gateway));
        ASSERT_TRUE(eventually([&] {
            return machine.shell("ip link show wire").find("state UP") != std::string::npos &&
                   router->shell("ip link show " + socket).find("state UP") != std::string::npos;
        }));
        machine.address += prefix;
        if (machine.link.option != "udp") machine.link.option += ",gateway=" + gateway;
    }
};

class RoutedAnyFamily : public Routed {};

constexpr QpOptions brief_retries{.timeout = 12};
/// A probe has a quarter of a second for its answer, even on a busy machine.
constexpr QpOptions jumbo{.mtu = IBV_MTU_4096, .timeout = 16, .retries = 5};

TEST_P(RoutedAnyFamily, NatIsNamedOnceByTheEndThatSeesIt) {
    masquerade_left();
    const Messages messages;
    const Connection connection(*this, brief_retries);
    EXPECT_EQ(connection.perform(IBV_WR_RDMA_WRITE), IBV_WC_RETRY_EXC_ERR);
    expect_once(messages, AllOf(HasSubstr("whose peer is " + address(1) + ", has arrived from " +
                                          address(130)),
                                HasSubstr("RoCE cannot cross NAT"), HasSubstr("tunnel")));
    expect_once(messages, AllOf(HasSubstr("retries exceeded"), HasSubstr("or NAT or a firewall")));
}

TEST_P(Routed, NatThatChangesOnlyPortsIsNamedAsOneOfTwoCauses) {
    add_rule("nat hook postrouting priority 100", "udp dport 4791 snat ip to ip saddr : 1000-1999");
    const Messages messages;
    const Connection connection(*this, brief_retries);
    EXPECT_EQ(connection.perform(IBV_WR_RDMA_WRITE), IBV_WC_RETRY_EXC_ERR);
    expect_once(messages, HasSubstr("it was damaged, or NAT has changed"));
}

TEST_P(Routed, NatIsNamedToAnRdmaCmServer) {
    if (is_sanitized) GTEST_SKIP() << "rping cannot load a sanitized provider";
    masquerade_left();
    Process server(right->launch({"stdbuf", "-oL", "rping", "-sd", "-a", address(129)}));
    ASSERT_TRUE(server.wait_for_output("rdma_listen")) << server.output();
    const Process client(left->launch({"rping", "-c", "-a", address(129)}));
    EXPECT_TRUE(server.wait_for_output("a request from " + address(1) + " has arrived from " +
                                       address(130)))
        << server.output() << client.output();
}

TEST_P(RoutedAnyFamily, ARoutersWordOfASmallerMtuIsPassedOnOnce) {
    router->shell("ip link set to-right mtu 1500");
    const Messages messages;
    const Connection connection(*this, {.mtu = IBV_MTU_4096, .type = IBV_QPT_UC});
    const auto names_the_mtu = AllOf(
        HasSubstr("the path to " + address(129) + " has an MTU of 1500"), HasSubstr("--mtu 1024"));
    eventually([&] {
        connection.perform(IBV_WR_RDMA_WRITE);
        return ::testing::Matches(Contains(names_the_mtu))(messages.lines());
    });
    connection.perform(IBV_WR_RDMA_WRITE);
    expect_once(messages, names_the_mtu);
}

TEST_P(Routed, APathThatDropsLongWritesInSilenceIsMeasured) {
    add_rule("filter hook forward priority 0", "meta length > 1500 drop");
    const Messages messages;
    EXPECT_EQ(Connection(*this, jumbo).perform(IBV_WR_RDMA_WRITE), IBV_WC_RETRY_EXC_ERR);
    expect_once(messages, AllOf(HasSubstr("retries exceeded"), HasSubstr("--mtu 1024")));
}

TEST_P(Routed, APathThatDropsLongReadResponsesInSilenceIsMeasured) {
    add_rule("filter hook forward priority 0", "meta length > 3000 drop");
    const Messages messages;
    EXPECT_EQ(Connection(*this, jumbo).perform(IBV_WR_RDMA_READ), IBV_WC_RETRY_EXC_ERR);
    expect_once(messages, AllOf(HasSubstr("retries exceeded"), HasSubstr("--mtu 2048")));
}

TEST_P(Routed, APeerThatHasDiedIsBlamedOnNeitherMtuNorNat) {
    const Messages messages;
    Connection connection(*this, {.mtu = IBV_MTU_4096, .timeout = 15});
    ASSERT_EQ(connection.perform(IBV_WR_RDMA_WRITE), IBV_WC_SUCCESS);
    connection.lender.kill();
    EXPECT_EQ(connection.perform(IBV_WR_RDMA_WRITE), IBV_WC_RETRY_EXC_ERR);
    EXPECT_THAT(messages.lines(), ElementsAre(AllOf(HasSubstr("it is gone"), Not(HasSubstr("MTU")),
                                                    Not(HasSubstr("NAT")))));
}

TEST_P(Routed, ALinkThatIsDownIsNamed) {
    const Messages messages;
    const Connection connection(*this, brief_retries);
    router->shell("ip link set to-left down");
    ASSERT_TRUE(eventually([&] { return connection.device.port().state == IBV_PORT_DOWN; }));
    EXPECT_EQ(connection.perform(IBV_WR_RDMA_WRITE), IBV_WC_RETRY_EXC_ERR);
    expect_once(messages,
                HasSubstr("the local port is down, as the link of " + address(1) + " is"));
}

const Link exclusive_dpdk6_link{"DpdkIpv6Exclusive", dpdk_link.option, true, udp6_link.subnet};

INSTANTIATE_TEST_SUITE_P(, Routed, ::testing::Values(udp_link, dpdk_link),
                         ::testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, RoutedAnyFamily,
                         ::testing::Values(udp_link, udp6_link, dpdk_link, exclusive_dpdk6_link),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace softhca::tests
