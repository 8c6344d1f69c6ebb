// What softhca says when a connection cannot be made.
#include "tests/support/scratch_fabric.hpp"
#include "tests/verbs-provider/rdmacm/support.hpp"

namespace softhca::tests {
namespace {

using ::testing::Contains;

TEST(CmExplanations, AClientIsToldOnceThatItsServerMayBeOnAnotherFabric) {
    const ScratchFabric other;
    const Peer server([&](const SideChannel& test) {
        setenv("SOFTHCA_FABRIC", other.folder().c_str(), 1);
        const Parties parties;
        parties.listener.listen("127.0.0.1", service_port);
        test.meet();
        for (;;) pause();
    });
    server.meet();
    const Messages messages;
    const EventChannel channel;
    for (int attempt = 0; attempt < 3; ++attempt) {
        const CmId client(channel);
        client.call("127.0.0.1", service_port);
        channel.expect(RDMA_CM_EVENT_REJECTED);
    }
    EXPECT_THAT(messages.lines(),
                ElementsAre(AllOf(HasSubstr("port 7471 of 127.0.0.1: nothing listens there"),
                                  HasSubstr("give both the same --fabric"))));
}

TEST(CmExplanations, AnAddressThatNoAdapterHasIsNamed) {
    const Messages messages;
    const Parties parties;
    parties.client.start_resolving("198.51.100.7", service_port);
    parties.client_side.expect(RDMA_CM_EVENT_ADDR_ERROR);
    EXPECT_THAT(messages.lines(),
                ElementsAre(AllOf(HasSubstr("198.51.100.7: no adapter in reach has that address"),
                                  HasSubstr("give both the same --fabric"))));
}

TEST(CmExplanations, AServersOwnRejectionNeedsNone) {
    const Messages messages;
    Parties parties;
    parties.listener.listen("127.0.0.1", service_port);
    parties.request();
    ASSERT_EQ(rdma_reject(parties.server->id, nullptr, 0), 0);
    parties.client_side.expect(RDMA_CM_EVENT_REJECTED);
    EXPECT_THAT(messages.lines(), IsEmpty());
}

// Both at once, since giving up takes nine seconds.
TEST(CmExplanations, APortThatIsDownIsNamedAtEitherEnd) {
    if (rerun_with({"--address", "127.0.0.2", "--address", "127.0.0.3", "--fault",
                    "port-down,adapter=127.0.0.3"}))
        return;
    const Messages messages;
    const EventChannel channel;
    const CmId listener(channel), from_up(channel), from_down(channel);
    listener.listen("0.0.0.0", service_port);
    must(from_up.try_bind("127.0.0.2", 0), "rdma_bind_addr");
    must(from_down.try_bind("127.0.0.3", 0), "rdma_bind_addr");
    from_up.call("127.0.0.3", service_port);
    from_down.call("127.0.0.2", service_port);
    channel.expect(RDMA_CM_EVENT_UNREACHABLE);
    channel.expect(RDMA_CM_EVENT_UNREACHABLE);
    EXPECT_THAT(
        messages.lines(),
        AllOf(Contains(HasSubstr("127.0.0.3: a port-down fault has taken the peer's port")),
              Contains(HasSubstr("127.0.0.2: the local port is down, by a port-down fault"))));
}

TEST(CmExplanations, CommandsAndOptionsAreCalledByTheirNames) {
    if (rerun_with({"--verbose"})) return;
    const Messages messages;
    const Parties parties;
    EXPECT_EQ(parties.client.try_set(RDMA_OPTION_ID_TOS, std::uint64_t{0}), EINVAL);
    EXPECT_THAT(messages.lines(),
                AllOf(Contains(HasSubstr("RDMA_USER_CM_CMD_BIND is not supported, since AF_IB")),
                      Contains(HasSubstr("RDMA_OPTION_ID_TOS takes an optlen of 1"))));
}

}  // namespace
}  // namespace softhca::tests
