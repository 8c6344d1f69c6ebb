#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <string>

#include "tests/transport/cm/two_agents.hpp"

namespace softhca::transport::cm {
namespace {

using namespace std::chrono_literals;

constexpr std::array event_names{"request",        "reply",     "established",
                                 "rejected",       "timed out", "disconnected",
                                 "time-wait over", "lookup",    "answer"};
constexpr std::array message_names{"REQ",  "MRA",  "REJ",      "REP",     "RTU",
                                   "DREQ", "DREP", "SIDR_REQ", "SIDR_REP"};

void append(std::string& list, const std::string& item) {
    list += (list.empty() ? "" : ", ") + item;
}

std::string describe(const Event& event) {
    std::string text = event_names.at(static_cast<std::size_t>(event.kind));
    if (event.kind == EventKind::rejected) {
        const auto rej = std::get<Rej>(present(event.message));
        text += " " + std::to_string(static_cast<int>(rej.reason)) + text_of(rej.private_data);
    } else if (event.kind == EventKind::sidr_reply) {
        const auto rep = std::get<SidrRep>(present(event.message));
        text += " " + std::to_string(static_cast<int>(rep.status)) + text_of(rep.private_data);
    }
    return text;
}

/// Unless a story says otherwise, both users agree to everything at once.
struct World : TwoAgents {
    using Reaction = std::function<void(CommunicationId)>;

    World() {
        client.on_event = [this](const Event& event) { react(client, client_saw, event); };
        server.on_event = [this](const Event& event) { react(server, server_saw, event); };
        carry = [this](const Datagram& datagram) {
            append(wire, message_names.at(message_of(datagram).index()));
            const auto fault = faults.find(sent++);
            if (fault != faults.end()) return fault->second;
            return is_cut ? Delays{} : Delays{latency};
        };
    }

    void react(Side& side, std::string& saw, const Event& event) {
        append(saw, describe(event));
        if (event.kind == EventKind::request || event.kind == EventKind::sidr_request) {
            passive = event.id;
            on_request(event.id);
        }
        if (event.kind == EventKind::reply) on_reply(event.id);
        if (event.kind == EventKind::disconnected) side.agent.disconnect(event.id, now);
    }
    void connect() { active = client.agent.connect(request(client, server, 0x11), now); }
    void resolve() { active = client.agent.resolve(client.address, server.address, {}, now); }
    void accept(CommunicationId id) { server.agent.accept(id, Rep{.qp = 0x22}, now); }
    /// Connects, and begins the story afresh.
    void set_up() {
        connect();
        run_for(1s);
        wire = client_saw = server_saw = "";
    }
    void expect_end(const std::string& of_client, const std::string& of_server) {
        run_until_idle();
        EXPECT_EQ(client_saw, of_client) << wire;
        EXPECT_EQ(server_saw, of_server) << wire;
        EXPECT_EQ(client.agent.size() + server.agent.size(), 0) << wire;
    }

    Reaction on_request = [this](CommunicationId id) { accept(id); };
    Reaction on_reply = [this](CommunicationId id) { client.agent.confirm(id); };
    CommunicationId active = 0;
    CommunicationId passive = 0;
    std::map<int, Delays> faults;  ///< by the number of the message
    bool is_cut = false;
    int sent = 0;
    std::string wire;
    std::string client_saw;
    std::string server_saw;
};

/// Tells the story over a perfect wire, where it takes `messages`. Then tells it again with each
/// of them lost, doubled, echoed late, and delayed past its retry.
void despite_any_fault(const std::string& messages, const std::function<void(World&)>& story) {
    World perfect;
    story(perfect);
    EXPECT_EQ(perfect.wire, messages);
    const Duration soon = TwoAgents::latency;
    for (int victim = 0; victim < perfect.sent; ++victim) {
        for (const auto& delays : {TwoAgents::Delays{}, {soon, soon}, {soon, 6s}, {Duration(6s)}}) {
            SCOPED_TRACE(testing::Message() << "message " << victim << " x" << delays.size());
            World world;
            world.faults[victim] = delays;
            story(world);
        }
    }
}

constexpr const char* whole_active = "reply, disconnected, time-wait over";
constexpr const char* whole_passive = "request, established, disconnected, time-wait over";
constexpr const char* ending = "disconnected, time-wait over";

TEST(DespiteAnyFault, EitherSideEndsAConnection) {
    for (const bool by_client : {true, false}) {
        despite_any_fault("REQ, REP, RTU, DREQ, DREP", [&](World& w) {
            w.connect();
            w.run_until_idle();
            EXPECT_TRUE(by_client ? w.client.agent.disconnect(w.active, w.now)
                                  : w.server.agent.disconnect(w.passive, w.now));
            w.expect_end(whole_active, whole_passive);
        });
    }
}

TEST(DespiteAnyFault, BothSidesEndAConnectionAtOnce) {
    despite_any_fault("REQ, REP, RTU, DREQ, DREQ, DREP, DREP", [](World& w) {
        w.connect();
        w.run_until_idle();
        w.client.agent.disconnect(w.active, w.now);
        w.server.agent.disconnect(w.passive, w.now);
        w.expect_end(whole_active, whole_passive);
    });
}

TEST(DespiteAnyFault, AClientThatVanishesRightAfterConnectingWasEstablishedFirst) {
    despite_any_fault("REQ, REP, RTU, DREQ, DREP", [](World& w) {
        w.on_reply = [&](CommunicationId id) {
            w.client.agent.confirm(id);
            w.client.agent.destroy(id, w.now);
        };
        w.connect();
        w.expect_end("reply", whole_passive);
    });
}

TEST(DespiteAnyFault, AServerRejectsOnceAndSaysWhy) {
    despite_any_fault("REQ, REJ", [](World& w) {
        w.on_request = [&](CommunicationId id) {
            w.server.agent.reject(id, bytes_of(" no"), w.now);
        };
        w.connect();
        w.expect_end("rejected 28 no", "request");
    });
}

TEST(DespiteAnyFault, AClientRejectsTheReply) {
    despite_any_fault("REQ, REP, REJ", [](World& w) {
        w.on_reply = [&](CommunicationId id) { w.client.agent.reject(id, bytes_of(" no"), w.now); };
        w.connect();
        w.expect_end("reply", "request, rejected 28 no, time-wait over");
    });
}

TEST(DespiteAnyFault, NobodyListens) {
    despite_any_fault("REQ, SIDR_REQ, REJ, SIDR_REP", [](World& w) {
        w.on_request = [&](CommunicationId id) { w.server.agent.reject_no_listener(id); };
        w.connect();
        w.resolve();
        w.run_until_idle();
        EXPECT_THAT(w.client_saw, testing::AnyOf("rejected 8, answer 1", "answer 1, rejected 8"));
        EXPECT_EQ(w.client.agent.size() + w.server.agent.size(), 0);
    });
}

TEST(DespiteAnyFault, UsersMayTakeLongerThanAllRetries) {
    despite_any_fault(
        "REQ, REQ, MRA, REQ, MRA, REP, REP, MRA, REP, MRA, RTU, DREQ, DREP", [](World& w) {
            w.on_request = [&](CommunicationId id) { w.after(100s, [&, id] { w.accept(id); }); };
            w.on_reply = [&](CommunicationId id) {
                w.after(100s, [&, id] { w.client.agent.confirm(id); });
            };
            w.connect();
            w.run_until_idle();
            w.client.agent.disconnect(w.active, w.now);
            w.expect_end(whole_active, whole_passive);
        });
}

TEST(DespiteAnyFault, AServiceIsLookedUpOnce) {
    despite_any_fault("SIDR_REQ, SIDR_REP", [](World& w) {
        w.on_request = [&](CommunicationId id) { w.server.agent.accept(id, SidrRep{}, w.now); };
        w.resolve();
        w.expect_end("answer 0", "lookup");
    });
    despite_any_fault("SIDR_REQ, SIDR_REP", [](World& w) {
        w.on_request = [&](CommunicationId id) {
            w.server.agent.reject(id, bytes_of(" no"), w.now);
        };
        w.resolve();
        w.expect_end("answer 2 no", "lookup");
    });
}

struct Story : testing::Test, World {};

TEST_F(Story, RequestsToNowhereTimeOutAfterSixteenTries) {
    is_cut = true;
    connect();
    resolve();
    run_for(68s);
    EXPECT_EQ(client_saw, "");
    EXPECT_EQ(sent, 32);
    run_for(1s);
    EXPECT_EQ(client_saw, "timed out, timed out");
    expect_end("timed out, timed out", "");
}

TEST_F(Story, AReplyToAClientThatDiedTimesOut) {
    faults[0] = {latency};
    is_cut = true;
    connect();
    expect_end("timed out", "request, timed out, time-wait over");
}

TEST_F(Story, DisconnectingFromADeadPeerEndsAllTheSame) {
    set_up();
    is_cut = true;
    client.agent.disconnect(active, now);
    run_until_idle();
    EXPECT_EQ(client_saw, ending);
    EXPECT_EQ(client.agent.size(), 0);
}

TEST_F(Story, AFullBacklogLetsTheRetryIn) {
    on_request = [&](CommunicationId id) {
        if (sent == 1) server.agent.drop_request(id);
        accept(id);
    };
    connect();
    run_until_idle();
    EXPECT_EQ(wire, "REQ, REQ, REP, RTU");
    EXPECT_EQ(server_saw, "request, request, established");
}

TEST_F(Story, DataThatOvertakesTheRtuEstablishesOnce) {
    faults[2] = {10s};
    connect();
    run_for(1s);
    EXPECT_TRUE(server.agent.establish(passive));
    run_until_idle();
    EXPECT_EQ(wire, "REQ, REP, RTU");
    EXPECT_EQ(server_saw, "request, established");
}

TEST_F(Story, AClientThatGivesUpWithdrawsItsRequest) {
    on_request = [](CommunicationId) {};
    connect();
    run_for(1s);
    client.agent.destroy(active, now);
    expect_end("", "request, rejected 4");
}

TEST_F(Story, AReplyThatNobodyAwaitsIsRejected) {
    faults[1] = {};
    connect();
    client.agent.destroy(active, now);
    expect_end("", "request, rejected 6, time-wait over");
}

TEST_F(Story, AServerThatVanishesAfterAcceptingRejects) {
    on_request = [&](CommunicationId id) {
        accept(id);
        server.agent.destroy(id, now);
    };
    faults[2] = {};
    connect();
    expect_end("reply, rejected 28, time-wait over", "request");
}

TEST_F(Story, DestroyingWithdrawsQueuedEvents) {
    connect();
    while (client.agent.next_tick() != never) client.agent.tick(client.agent.next_tick());
    client.agent.destroy(active, now);
    EXPECT_FALSE(client.agent.take_event());
    EXPECT_EQ(client.agent.size(), 0);
}

TEST_F(Story, ARebootedClientEndsItsStaleConnectionAndThenGetsIn) {
    set_up();
    client.agent = Agent({.ca_guid = 0xa, .first_id = 0x5000});
    connect();
    expect_end("rejected 10", ending);
    connect();
    run_until_idle();
    EXPECT_EQ(server.agent.state(passive), State::established);
}

TEST_F(Story, AStrangerWhoNamesAConnectedQpEndsNothing) {
    set_up();
    Side stranger{ip("198.51.100.9"), Agent({.ca_guid = 0xa}), {}};
    const std::uint32_t qp = present(server.agent.record(passive)).remote_qp;
    stranger.agent.connect(request(stranger, server, qp), now);
    server.agent.receive(present(stranger.agent.take_datagram()), now);
    EXPECT_EQ(server.agent.state(passive), State::established);
}

TEST_F(Story, ARebootedServerIsFoundOutByItsReply) {
    set_up();
    server.agent = Agent({.ca_guid = 0xb, .first_id = 0x5000});
    client.agent.connect(request(client, server, 0x12), now);
    expect_end("rejected 10, disconnected, time-wait over", "request, rejected 10, time-wait over");
}

TEST_F(Story, RestartedAgentsCarryOnFromRecords) {
    set_up();
    for (const auto& [side, id] : {std::pair(&client, active), {&server, passive}}) {
        const Record record = present(side->agent.record(id));
        side->agent = Agent({.first_id = 0x5000});
        EXPECT_TRUE(side->agent.adopt(record));
        EXPECT_FALSE(side->agent.adopt(record));
    }
    server.agent.disconnect(passive, now);
    expect_end(ending, ending);
    EXPECT_EQ(wire, "DREQ, DREP");
}

TEST_F(Story, ADreqFromAnotherAddressEndsNothing) {
    set_up();
    server.agent.receive({.header = {ip("198.51.100.3"), server.address},
                          .mad = Mad{1, Dreq{active, passive, 0x22}}.bytes()},
                         now);
    EXPECT_EQ(server.agent.state(passive), State::established);
}

TEST_F(Story, AnAgentIsItsOwnPeerTwentyThousandTimesAtOnce) {
    constexpr std::uint32_t count = 20'000;
    std::vector<CommunicationId> established;
    carry = [](const Datagram&) { return Delays{latency}; };
    server.on_event = [&](const Event& event) {
        if (event.kind == EventKind::request) {
            server.agent.accept(event.id, Rep{.qp = count + event.id}, now);
        }
        if (event.kind == EventKind::reply) server.agent.confirm(event.id);
        if (event.kind == EventKind::established) established.push_back(event.id);
        if (event.kind == EventKind::disconnected) server.agent.destroy(event.id, now);
    };
    for (std::uint32_t qp = 0; qp < count; ++qp) {
        server.agent.connect(request(server, server, qp), now);
    }
    run_until_idle();
    EXPECT_EQ(established.size(), count);
    for (const CommunicationId id : established) server.agent.destroy(id, now);
    expect_end("", "");
}

}  // namespace
}  // namespace softhca::transport::cm
