// rdma_cm in a process that is at a limit, has lost its surroundings, or leaves events unread.
#include <list>
#include <thread>

#include "tests/verbs-provider/rdmacm/support.hpp"
#include "tests/verbs-provider/verbs/surroundings.hpp"
#include "tests/verbs-provider/verbs/target.hpp"

namespace softhca::tests {
namespace {

void expect_a_working_connection(Parties& parties) {
    parties.listener.listen("127.0.0.1", service_port);
    parties.establish();
    EXPECT_TRUE(parties.client.reaches_peer());
}

TEST(Chroot, LeavesAnOpenChannelAbleToListenAndConnect) {
    if (!may_change_root()) GTEST_SKIP() << "chroot takes root";
    Peer program([](const SideChannel&) {
        Parties parties;
        rdma_free_devices(rdma_get_devices(nullptr));  // which librdmacm opens on first use
        enter_empty_root();
        expect_a_working_connection(parties);
    });
    EXPECT_EQ(program.wait(), 0);
}

TEST(MainThread, MayEndAndTheProcessEndsWithItsLastThreadThoughItListens) {
    if (is_sanitized) GTEST_SKIP() << "sanitizers need the main thread";
    std::optional<Parties> parties;
    EXPECT_EQ(run_past_main_thread([] {}, [&] { expect_a_working_connection(parties.emplace()); }),
              0);
}

TEST_F(DescriptorLimit, OfAServerLeavesItsClientsConnectedAndFailsANewOne) {
    constexpr std::uint8_t timeout = 12;
    const auto client = [](const SideChannel& server) {
        const EventChannel channel;
        const CmId id(channel);
        must(id.try_set(RDMA_OPTION_ID_ACK_TIMEOUT, timeout), "rdma_set_option");
        server.meet();
        id.call("127.0.0.1", service_port);
        channel.expect(RDMA_CM_EVENT_ESTABLISHED);
        for (;; server.meet()) server.tell(id.reaches_peer());
    };
    const Peer early(client), late(client);
    const EventChannel channel;
    const CmId listener(channel);
    listener.listen("127.0.0.1", service_port);
    std::list<CmId> accepted;
    const auto serves = [&](const Peer& peer) {
        peer.meet();
        CmId& id = accepted.emplace_back(channel, channel.expect(RDMA_CM_EVENT_CONNECT_REQUEST));
        // With a CQ of its own, rdma_create_qp would take descriptors for channels.
        ibv_qp_init_attr wanted{.send_cq = accepted.front().id->send_cq,
                                .recv_cq = accepted.front().id->recv_cq,
                                .cap = {4, 4, 1, 1, 0},
                                .qp_type = IBV_QPT_RC};
        os::check(rdma_create_qp(id.id, nullptr, &wanted), "rdma_create_qp");
        os::check(rdma_accept(id.id, nullptr), "rdma_accept");
        channel.expect(RDMA_CM_EVENT_ESTABLISHED);
        return peer.hear<bool>();
    };
    EXPECT_TRUE(serves(early));
    use_up_descriptors();
    EXPECT_EQ(error_of(rdma_create_event_channel()), EMFILE);
    EXPECT_FALSE(serves(late));
    early.meet();
    EXPECT_TRUE(early.hear<bool>());
    lower_limit(RLIMIT_NOFILE, 1024);
    accepted.pop_back();
}

TEST_F(DescriptorLimit, FailsTheFirstCallThatNeedsTheDaemon) {
    const EventChannel channel;
    const CmId id(channel);
    use_up_descriptors();
    EXPECT_EQ(id.try_bind("127.0.0.1", service_port), EMFILE);
    lower_limit(RLIMIT_NOFILE, 1024);
    EXPECT_EQ(id.try_bind("127.0.0.1", service_port), 0);
}

TEST(MemoryLimit, OfAServerOnlyDelaysARequest) {
    if (is_sanitized) GTEST_SKIP() << "a sanitizer needs memory of its own";
    Peer server([](const SideChannel& test) {
        ExhaustedMemory::prepare();
        Parties parties;
        expect_a_working_connection(parties);
        {
            const ExhaustedMemory exhausted;
            test.meet();
            test.meet();
        }
        const EventChannel& channel = parties.server_side;
        const CmId late(channel, channel.expect(RDMA_CM_EVENT_CONNECT_REQUEST));
        late.accept();
        channel.expect(RDMA_CM_EVENT_ESTABLISHED);
        EXPECT_FALSE(is_readable(parties.client_side.descriptor()));
        EXPECT_TRUE(parties.client.reaches_peer());
    });
    const EventChannel channel;
    const CmId id(channel);
    server.meet();
    id.call("127.0.0.1", service_port);
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    server.meet();
    channel.expect(RDMA_CM_EVENT_ESTABLISHED);
    EXPECT_EQ(server.wait(), 0);
}

TEST(SilentDaemons, HoldUpNoCallThatNeedsNone) {
    const EventChannel channel;
    const CmId listener(channel);
    listener.listen("0.0.0.0", service_port);
    SilentDaemon daemon;
    daemon.await_callers(1);
    // It takes the lock that the progress thread takes to tell of a fault, and so does a fork.
    const CmId other(channel);
    EXPECT_TRUE(daemon.is_awaited());
}

TEST(Teardown, OfManyIdsLeavesTheOthersEventsInOrder) {
    const EventChannel channel;
    std::list<CmId> ids;
    while (ids.size() < 1000) ids.emplace_back(channel).start_resolving("127.0.0.1", service_port);
    std::size_t index = 0;
    ids.remove_if([&](const CmId&) { return index++ % 100 != 0; });
    for (const CmId& id : ids) EXPECT_EQ(channel.expect(RDMA_CM_EVENT_ADDR_RESOLVED).id, id.id);
    EXPECT_FALSE(is_readable(channel.descriptor()));
}

}  // namespace
}  // namespace softhca::tests
