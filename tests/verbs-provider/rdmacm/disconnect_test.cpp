// A disconnect does not overtake the acknowledgement of the last message.
#include "tests/verbs-provider/rdmacm/support.hpp"
#include "tests/verbs-provider/verbs/lan.hpp"

namespace softhca::tests {
namespace {

constexpr int hang_up_rounds = 30;

/// Hangs up on each client as soon as its message has arrived.
void hang_up_on_clients(const SideChannel& test, const std::string& address) {
    const EventChannel requests;
    const CmId listener(requests);
    listener.listen(address.c_str(), service_port);
    for (int round = 0; round < hang_up_rounds; ++round) {
        test.meet();
        const CmId server(requests, requests.expect(RDMA_CM_EVENT_CONNECT_REQUEST));
        server.accept();
        ibv_recv_wr receive{};
        ibv_recv_wr* refused = nullptr;
        must(ibv_post_recv(server.id->qp, &receive, &refused), "ibv_post_recv");
        requests.expect(RDMA_CM_EVENT_ESTABLISHED);
        test.meet();
        ASSERT_THAT(next_completion(server.id->recv_cq), Succeeded());
        os::check(rdma_disconnect(server.id), "rdma_disconnect");
        requests.expect(RDMA_CM_EVENT_DISCONNECTED);
    }
}

void expect_last_sends_to_succeed(Peer& server, const std::string& address) {
    for (int round = 0; round < hang_up_rounds; ++round) {
        const EventChannel channel;
        const CmId client(channel);
        server.meet();
        client.call(address.c_str(), service_port);
        channel.expect(RDMA_CM_EVENT_ESTABLISHED);
        server.meet();
        // The progress thread leaves arriving frames to a program that has just polled.
        const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(2);
        while (std::chrono::steady_clock::now() < end) completions_in(client.id->send_cq);
        ibv_send_wr send{.opcode = IBV_WR_SEND};
        ibv_send_wr* refused = nullptr;
        must(ibv_post_send(client.id->qp, &send, &refused), "ibv_post_send");
        channel.expect(RDMA_CM_EVENT_DISCONNECTED);
        os::check(rdma_disconnect(client.id), "rdma_disconnect");
        ASSERT_THAT(next_completion(client.id->send_cq), Succeeded()) << "in round " << round;
    }
    EXPECT_EQ(server.wait(), 0);
}

TEST(LastSend, SucceedsThoughTheServerHangsUpAtOnce) {
    Peer server([](const SideChannel& test) { hang_up_on_clients(test, "127.0.0.1"); });
    expect_last_sends_to_succeed(server, "127.0.0.1");
}

class LastSendOverANetwork : public Lan {};

TEST_P(LastSendOverANetwork, SucceedsThoughTheServerHangsUpAtOnce) {
    Peer server([&](const SideChannel& test) {
        const Device device = right->open();
        hang_up_on_clients(test, right->address);
    });
    const Device device = left->open();
    expect_last_sends_to_succeed(server, right->address);
}

INSTANTIATE_TEST_SUITE_P(Network, LastSendOverANetwork,
                         ::testing::Values(udp_link, exclusive_udp_link),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace softhca::tests
