// A program with a bug for each freedom of connecting under --chaos, and its correct twin.
#include <future>

#include "tests/verbs-provider/rdmacm/support.hpp"

namespace softhca::tests::chaos_programs {

/// A client that sends an empty message as soon as it is connected, and does not repeat it.
struct EagerClient : Parties {
    EagerClient() {
        listener.listen("127.0.0.1", service_port);
        request();
        server->create_qp();
        is_delivered = std::async(std::launch::async, [this] {
            client_side.expect(RDMA_CM_EVENT_ESTABLISHED);
            ibv_send_wr send{.opcode = IBV_WR_SEND};
            ibv_send_wr* refused = nullptr;
            must(ibv_post_send(client.id->qp, &send, &refused), "ibv_post_send");
            return next_completion(client.id->send_cq).status == IBV_WC_SUCCESS;
        });
    }

    void post_receive() {
        ibv_recv_wr receive{};
        ibv_recv_wr* refused = nullptr;
        must(ibv_post_recv(server->id->qp, &receive, &refused), "ibv_post_recv");
    }
    void accept() {
        rdma_conn_param parameters = saying();
        parameters.rnr_retry_count = 0;
        os::check(rdma_accept(server->id, &parameters), "rdma_accept");
    }

    std::future<bool> is_delivered;
};

// Each of these makes one connection, and returns whether the server has taken its message.

bool post_receive_after_accepting(bool bug) {
    EagerClient scene;
    if (!bug) scene.post_receive();
    scene.accept();
    if (bug) scene.post_receive();
    return scene.is_delivered.get();
}

/// The server ignores the completions of a connection that it does not yet know as established.
bool ignore_message_before_event(bool bug) {
    EagerClient scene;
    scene.post_receive();
    scene.accept();
    const ibv_wc message = next_completion(scene.server->id->recv_cq);
    const bool is_established = is_readable(scene.server_side.descriptor());
    scene.server_side.expect(RDMA_CM_EVENT_ESTABLISHED);
    return scene.is_delivered.get() && message.status == IBV_WC_SUCCESS && (is_established || !bug);
}

/// Without the freedom, either bug shows only now and then.
void expect_exposed_often(bool (*connect)(bool bug)) {
    const auto deadline = std::chrono::steady_clock::now() + default_limit / 2;
    for (int in_a_row = 0; in_a_row < 3; in_a_row = connect(true) ? 0 : in_a_row + 1)
        ASSERT_LT(std::chrono::steady_clock::now(), deadline);
}

TEST(ChaosBug, EarlyMessageExposesAReceiveThatIsPostedAfterAccepting) {
    if (rerun_with({"--chaos=early-message", "--seed", "1"})) return;
    expect_exposed_often(post_receive_after_accepting);
}

TEST(ChaosBug, LateEstablishedExposesAServerThatNeedsTheEventFirst) {
    if (rerun_with({"--chaos=late-established", "--seed", "1"})) return;
    expect_exposed_often(ignore_message_before_event);
}

TEST(ChaosBug, TheTwinsAreRightUnderAllFreedoms) {
    if (rerun_with({"--chaos", "--seed", "1"})) return;
    for (int round = 0; round < 4; ++round) {
        EXPECT_TRUE(post_receive_after_accepting(false));
        EXPECT_TRUE(ignore_message_before_event(false));
    }
}

}  // namespace softhca::tests::chaos_programs
