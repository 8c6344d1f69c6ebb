// Hangs in the way that its argument names. It prints "ready" just before.

#include <arpa/inet.h>
#include <rdma/rdma_cma.h>
#include <unistd.h>

#include <map>
#include <string_view>

#include "tests/verbs-provider/environments/programs/connection.hpp"

namespace {

void announce() {
    std::puts("ready");
    std::fflush(stdout);
}

[[noreturn]] void rest() {
    announce();
    for (;;) pause();
}

// Verbs

struct Pair {
    Pair() {
        write_message(a, 0);
        connect_end(a, b.qp->qp_num);
        connect_end(b, a.qp->qp_num);
    }

    /// Leaves a completion in the CQ of `b`.
    void deliver() const {
        post_receive(b);
        post_send(a);
        await_success(a, false);
    }

    End a = open_end();
    End b = open_end();
};

void arm(const End& end, bool solicited_only = false) {
    REQUIRE(ibv_req_notify_cq(end.cq, solicited_only ? 1 : 0) == 0);
}

void read_event(const End& end) {
    ibv_cq* cq = nullptr;
    void* context = nullptr;
    REQUIRE(ibv_get_cq_event(end.channel, &cq, &context) == 0);
}

void change(const End& end, ibv_qp_attr to, int mask = IBV_QP_STATE) {
    REQUIRE(ibv_modify_qp(end.qp, &to, mask) == 0);
}

void sleep_on(const End& end) {
    arm(end);
    announce();
    read_event(end);
}

void spin_on(const End& end) {
    announce();
    await_success(end, false);
}

void with_event_read(const Pair& pair) {
    arm(pair.b);
    pair.deliver();
    read_event(pair.b);
}

void overrun(const Pair& pair) {
    for (int i = 0; i < 4; ++i) pair.deliver();
    post_receive(pair.b);
    post_send(pair.a);
}

// rdma_cm

struct Id {
    Id() { REQUIRE(channel != nullptr && rdma_create_id(channel, &id, nullptr, RDMA_PS_TCP) == 0); }

    static sockaddr* address(in_addr_t host) {
        static sockaddr_in socket;
        socket = {.sin_family = AF_INET, .sin_port = htons(7471), .sin_addr = {htonl(host)}};
        return reinterpret_cast<sockaddr*>(&socket);
    }
    void listen() const {
        REQUIRE(rdma_bind_addr(id, address(INADDR_ANY)) == 0 && rdma_listen(id, 1) == 0);
    }
    void resolve() const {
        REQUIRE(rdma_resolve_addr(id, nullptr, address(INADDR_LOOPBACK), 1000) == 0);
    }
    void connect() const {
        resolve();
        rdma_ack_cm_event(next_event());
        REQUIRE(rdma_resolve_route(id, 1000) == 0);
        rdma_ack_cm_event(next_event());
        rdma_conn_param param{.qp_num = 0x100};
        REQUIRE(rdma_connect(id, &param) == 0);
    }
    rdma_cm_event* next_event() const {
        rdma_cm_event* event = nullptr;
        REQUIRE(rdma_get_cm_event(channel, &event) == 0);
        return event;
    }

    rdma_event_channel* channel = rdma_create_event_channel();
    rdma_cm_id* id = nullptr;
};

// clang-format off
const std::map<std::string_view, void (*)(const Pair&)> ways_with_verbs{
    {"idle", [](const Pair& p) { p.deliver(); await_success(p.b, false); }},
    {"busy", [](const Pair& p) { for (announce();; await_success(p.b, false)) p.deliver(); }},
    {"armed-late", [](const Pair& p) { with_event_read(p); sleep_on(p.b); }},
    {"unsolicited", [](const Pair& p) { arm(p.b, true); p.deliver(); }},
    {"not-armed", [](const Pair& p) { p.deliver(); p.deliver(); }},
    {"event-unread", [](const Pair& p) { arm(p.b); p.deliver(); }},
    {"unacknowledged", [](const Pair& p) { with_event_read(p); announce(); close_end(p.b); }},
    {"overrun", overrun},
    {"no-receive", [](const Pair& p) { post_send(p.a); sleep_on(p.a); }},
    {"no-work", [](const Pair& p) { spin_on(p.a); }},
    {"message", [](const Pair& p) { post_receive(p.b); sleep_on(p.b); }},
    {"peer-gone", [](const Pair& p) { post_receive(p.b); close_end(p.a); sleep_on(p.b); }},
    {"peer-in-error", [](const Pair& p) { post_receive(p.b); change(p.a, {IBV_QPS_ERR}); spin_on(p.b); }},
    {"qp-error", [](const Pair& p) { change(p.b, {IBV_QPS_ERR}); sleep_on(p.b); }},
    {"unanswered", [](const Pair& p) {
        change(p.a, {IBV_QPS_SQD});
        change(p.a, {.timeout = 0}, IBV_QP_TIMEOUT);  // for ever
        change(p.a, {IBV_QPS_RTS});
        close_end(p.b);
        post_send(p.a);
    }},
    {"paused", [](const Pair& p) { change(p.a, {IBV_QPS_SQD}); post_send(p.a); }},
};

const std::map<std::string_view, void (*)(const Id&)> ways_with_rdma_cm{
    {"listen", [](const Id& id) { id.listen(); announce(); id.next_event(); }},
    {"cm-unread", [](const Id& id) { id.resolve(); }},
    {"cm-event", [](const Id& id) { id.resolve(); id.next_event(); announce(); id.next_event(); }},
    {"cm-unacknowledged", [](const Id& id) { id.resolve(); id.next_event(); announce(); rdma_destroy_id(id.id); }},
    {"cm-destroyed", [](const Id& id) { id.resolve(); rdma_ack_cm_event(id.next_event()); rdma_destroy_id(id.id); }},
    {"cm-undecided", [](const Id& id) { id.listen(); Id().connect(); id.next_event(); }},
};
// clang-format on

}  // namespace

int main(int /*count*/, char** arguments) {
    if (ways_with_verbs.contains(arguments[1])) {
        ways_with_verbs.at(arguments[1])(Pair());
    } else {
        ways_with_rdma_cm.at(arguments[1])(Id());
    }
    rest();
}
