// Connection management under faults, and in captures.
#include <map>

#include "tests/support/capture_file.hpp"
#include "tests/support/scratch_fabric.hpp"
#include "tests/verbs-provider/rdmacm/support.hpp"

namespace softhca::tests {
namespace {

/// The messages of QP 1, such as "REQ! REQ REP", where a fault has hit the first.
std::string messages_in(const std::filesystem::path& capture) {
    const std::map<int, std::string> names{{0x10, "REQ"}, {0x11, "MRA"}, {0x12, "REJ"},
                                           {0x13, "REP"}, {0x14, "RTU"}, {0x15, "DREQ"},
                                           {0x16, "DREP"}};
    constexpr std::size_t attribute = 12 + 8 + 17;
    std::string story;
    for (const CapturedFrame& frame : frames_in(capture)) {
        if (frame.byte(5) != 0 || frame.byte(6) != 0 || frame.byte(7) != 1) continue;
        story += (story.empty() ? "" : " ") + names.at(frame.byte(attribute));
        if (!frame.comment.empty()) story += '!';
    }
    return story;
}

class CmFaults : public ::testing::Test {
protected:
    /// Runs the test anew under a fault. In that run it connects and disconnects.
    void expect_story(const char* spec, const char* part) const {
        if (rerun_with({"--capture", file, "--fault", spec})) {
            EXPECT_THAT(messages_in(file), HasSubstr(part));
            return;
        }
        Parties parties;
        parties.listener.listen("127.0.0.1", service_port);
        parties.establish();
        ASSERT_EQ(rdma_disconnect(parties.client.id), 0);
        parties.server_side.expect(RDMA_CM_EVENT_DISCONNECTED);
        parties.client_side.expect(RDMA_CM_EVENT_DISCONNECTED);
    }

    ScratchFabric fabric;
    std::filesystem::path file = fabric.scratch() / "frames.pcapng";
};

TEST_F(CmFaults, ReadDepthsAreAgreedWithinLoweredLimits) {
    if (rerun_with({"--fault", "max_qp_rd_atom=2; max_qp_init_rd_atom=8"})) return;
    rdma_conn_param most = saying();
    most.responder_resources = 2;
    most.initiator_depth = 8;
    for (const bool echoes_request : {true, false}) {
        Parties parties;
        parties.listener.listen("127.0.0.1", service_port);
        rdma_conn_param asked = parties.request("127.0.0.1", most).param.conn;
        asked.private_data_len = 0;
        parties.server->accept(echoes_request ? asked : most);
        parties.client_side.expect(RDMA_CM_EVENT_ESTABLISHED);
        EXPECT_EQ(parties.client.attributes().max_dest_rd_atomic, 2);
        EXPECT_EQ(parties.server->attributes().max_dest_rd_atomic, 2);
    }
}

TEST_F(CmFaults, CallsFailAsInLinuxAndTheLibrarysOwnProbeDoesNotCount) {
    if (rerun_with({"--fault", "fail=rdma_create_id,nth=1; fail=rdma_accept,errno=EINVAL"})) return;
    const EventChannel channel;
    rdma_cm_id* id = nullptr;
    EXPECT_EQ(errno_of(rdma_create_id(channel.channel.get(), &id, nullptr, RDMA_PS_TCP)), ENOMEM);

    Parties parties;
    parties.listener.listen("127.0.0.1", service_port);
    parties.request();
    parties.server->create_qp();
    EXPECT_EQ(errno_of(rdma_accept(parties.server->id, nullptr)), EINVAL);
    parties.client_side.expect(RDMA_CM_EVENT_REJECTED);
}

TEST_F(CmFaults, ALostReqIsSentAgain) {
    expect_story("drop,type=cm,nth=1", "REQ! REQ REP RTU DREQ DREP");
}
TEST_F(CmFaults, ALostRepIsSentAgain) {
    expect_story("drop,type=cm,nth=2", "REQ REP! ");
}
TEST_F(CmFaults, ALostRtuIsAskedForAgain) {
    expect_story("drop,type=cm,nth=3", "RTU! REP RTU DREQ DREP");
}
TEST_F(CmFaults, AMessageIsSelectedByItsNameAndItsProcess) {
    expect_story("drop,message=dreq,nth=1,process=rdmacm-tests; drop,message=req,process=another",
                 "REQ REP RTU DREQ! DREQ DREP");
}
TEST_F(CmFaults, ACorruptDreqIsSentAgain) {
    expect_story("corrupt,type=cm,nth=4", "RTU DREQ! DREQ DREP");
}
TEST_F(CmFaults, ALostDrepIsAskedForAgain) {
    expect_story("drop,type=cm,nth=5", "DREQ DREP! DREQ DREP");
}
TEST_F(CmFaults, DuplicatesMakeOneConnection) {
    expect_story("duplicate,type=cm", "REQ! REQ! MRA! MRA! REP! REP!");
}

TEST_F(CmFaults, ADelayHoldsBackTheRequest) {
    Parties parties;
    parties.listener.listen("127.0.0.1", service_port);
    change_faults({"add", "delay=200ms,type=cm,nth=1"});
    const auto start = std::chrono::steady_clock::now();
    parties.establish();
    EXPECT_GE(std::chrono::steady_clock::now() - start, std::chrono::milliseconds(200));
}

TEST_F(CmFaults, ACaptureHasTheDreqOfAKilledProgram) {
    if (rerun_with({"--capture", file})) {
        EXPECT_EQ(messages_in(file), "REQ REP RTU DREQ DREP");
        return;
    }
    Peer peer([](const SideChannel& test) {
        test.meet();
        const EventChannel channel;
        const CmId client(channel);
        client.call("127.0.0.1", service_port);
        channel.expect(RDMA_CM_EVENT_ESTABLISHED);
        test.meet();
    });
    const EventChannel channel;
    const CmId listener(channel);
    listener.listen("127.0.0.1", service_port);
    peer.meet();
    const CmId server(channel, channel.expect(RDMA_CM_EVENT_CONNECT_REQUEST));
    server.accept();
    channel.expect(RDMA_CM_EVENT_ESTABLISHED);
    peer.kill();
    channel.expect(RDMA_CM_EVENT_DISCONNECTED);
    EXPECT_TRUE(
        eventually([] { return messages_in(std::getenv("SOFTHCA_CAPTURE")).ends_with("DREP"); }));
}

TEST_F(CmFaults, AProgramsOwnRemovalDisconnectsItsPeerAndSparesItsDevice) {
    Peer peer([](const SideChannel& test) {
        setenv("SOFTHCA_FAULT", "remove,nth=1,dir=in,opcode=write", 1);
        test.meet();
        const EventChannel channel;
        const CmId client(channel);
        client.call("127.0.0.1", service_port);
        channel.expect(RDMA_CM_EVENT_ESTABLISHED);
        channel.expect(RDMA_CM_EVENT_DEVICE_REMOVAL);
        EXPECT_EQ(errno_of(rdma_resolve_route(client.id, 1000)), ENXIO);
        test.meet();
    });
    Parties parties;
    parties.listener.listen("127.0.0.1", service_port);
    peer.meet();
    const CmId server(parties.server_side,
                      parties.server_side.expect(RDMA_CM_EVENT_CONNECT_REQUEST));
    server.accept();
    parties.server_side.expect(RDMA_CM_EVENT_ESTABLISHED);
    ibv_send_wr write{.opcode = IBV_WR_RDMA_WRITE};
    ibv_send_wr* refused = nullptr;
    must(ibv_post_send(server.id->qp, &write, &refused), "ibv_post_send");
    parties.server_side.expect(RDMA_CM_EVENT_DISCONNECTED);
    parties.establish();
    peer.meet();
    EXPECT_EQ(peer.wait(), 0);
}

TEST_F(CmFaults, NoRequestLeavesAPortThatIsDown) {
    Parties parties;
    parties.listener.listen("127.0.0.1", service_port);
    parties.client.resolve("127.0.0.1", service_port);
    parties.client.create_qp();
    change_faults({"add", "port-down"});
    ASSERT_EQ(rdma_connect(parties.client.id, nullptr), 0);
    EXPECT_FALSE(is_readable(parties.server_side.descriptor(), std::chrono::milliseconds(100)));
    change_faults({"clear"});
    const CmId server(parties.server_side,
                      parties.server_side.expect(RDMA_CM_EVENT_CONNECT_REQUEST));
}

TEST_F(CmFaults, BoundIdsHearOfANewAddressAndOfRemoval) {
    const EventChannel channel;
    const CmId wildcard(channel), bound(channel), late(channel);
    wildcard.listen("0.0.0.0", service_port + 1);
    bound.listen("127.0.0.1", service_port);
    const Device device;
    const Qp first(device);  // under ThreadSanitizer, faults are heard of from here on
    change_faults({"add", "address-change=198.51.100.9"});
    EXPECT_EQ(channel.expect(RDMA_CM_EVENT_ADDR_CHANGE).id, bound.id);
    change_faults({"add", "remove"});
    EXPECT_EQ(channel.expect(RDMA_CM_EVENT_DEVICE_REMOVAL).id, bound.id);
    EXPECT_EQ(errno_of(rdma_listen(bound.id, 1)), ENXIO);
    EXPECT_EQ(late.try_bind("127.0.0.1", service_port), ENODEV);
    late.start_resolving("127.0.0.1", service_port);
    EXPECT_EQ(channel.expect(RDMA_CM_EVENT_ADDR_ERROR).status, -ENODEV);
}

}  // namespace
}  // namespace softhca::tests
