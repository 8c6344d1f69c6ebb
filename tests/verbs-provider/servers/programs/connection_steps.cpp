// A service through librdmacm: each client gets a QP, and reads the server's greeting by RDMA.

#include <arpa/inet.h>
#include <poll.h>
#include <rdma/rdma_cma.h>

#include <chrono>
#include <cstring>
#include <sstream>
#include <vector>

#include "tests/verbs-provider/servers/programs/steps.hpp"

namespace softhca::tests::host {
namespace {

using Id = Owned<rdma_cm_id, rdma_destroy_id>;
using Channel = Owned<rdma_event_channel, rdma_destroy_event_channel>;

constexpr std::uint64_t greeting = 0x68656c6c6f;
constexpr int resolve_milliseconds = 2000;

/// The private data of an acceptance.
struct Whereabouts {
    std::uint64_t address;
    std::uint32_t rkey;
};

struct Event {
    rdma_cm_id* id;
    rdma_cm_event_type type;
    Whereabouts whereabouts;
};

/// The peer, or the daemon, has let a connection down.
struct Setback : std::runtime_error {
    using runtime_error::runtime_error;
};

Event next_event(rdma_event_channel* channel) {
    rdma_cm_event* raw = nullptr;
    must(rdma_get_cm_event(channel, &raw), "rdma_get_cm_event");
    Event event{raw->id, raw->event};
    if (raw->param.conn.private_data_len >= sizeof event.whereabouts) {
        std::memcpy(&event.whereabouts, raw->param.conn.private_data, sizeof event.whereabouts);
    }
    rdma_ack_cm_event(raw);
    return event;
}

Event await_event(rdma_event_channel* channel, rdma_cm_event_type type) {
    const Event event = next_event(channel);
    if (event.type != type) throw Setback(rdma_event_str(event.type));
    return event;
}

Channel make_event_channel() {
    return Channel(must(rdma_create_event_channel(), "rdma_create_event_channel"));
}

Id make_id(const Channel& channel) {
    rdma_cm_id* id = nullptr;
    must(rdma_create_id(channel.get(), &id, nullptr, RDMA_PS_TCP), "rdma_create_id");
    return Id(id);
}

struct LoopbackPort : sockaddr_in {
    explicit LoopbackPort(int port)
        : sockaddr_in{AF_INET, htons(static_cast<std::uint16_t>(port)), {htonl(INADDR_LOOPBACK)}} {}
    sockaddr* get() { return reinterpret_cast<sockaddr*>(this); }
};

std::vector<int> numbers_in(const std::string& list) {
    std::vector<int> numbers;
    std::istringstream stream(list);
    for (std::string item; std::getline(stream, item, ',');) numbers.push_back(std::stoi(item));
    return numbers;
}

std::int64_t microseconds_now() {
    using namespace std::chrono_literals;
    return std::chrono::steady_clock::now().time_since_epoch() / 1us;
}

/// One end of a connection, on an id that has its device.
class Endpoint {
public:
    explicit Endpoint(Id id)
        : id_(std::move(id)),
          cq_(must(ibv_create_cq(id_->verbs, 2, nullptr, nullptr, 0), "ibv_create_cq")) {
        ibv_qp_init_attr shape{
            .send_cq = cq_.get(), .recv_cq = cq_.get(), .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
        must(rdma_create_qp(id_.get(), nullptr, &shape), "rdma_create_qp");
        with_qp_.reset(id_.get());
        constexpr int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ;
        mr_.reset(must(ibv_reg_mr(id_->pd, &word_, sizeof word_, access), "ibv_reg_mr"));
    }

    rdma_cm_id* id() const { return id_.get(); }

    bool accept() {
        word_ = greeting;
        const Whereabouts here{reinterpret_cast<std::uintptr_t>(&word_), mr_->rkey};
        rdma_conn_param offer{&here, sizeof here, 1, 1};
        return rdma_accept(id(), &offer) == 0;
    }

    void connect() {
        rdma_conn_param offer{.responder_resources = 1, .initiator_depth = 1, .retry_count = 7};
        must(rdma_connect(id(), &offer), "rdma_connect");
    }

    /// With `is_alone` on its channel, any event there ends the wait.
    void read_greeting(const Whereabouts& there, bool is_alone = true) {
        word_ = 0;
        ibv_sge room{reinterpret_cast<std::uintptr_t>(&word_), sizeof word_, mr_->lkey};
        ibv_send_wr request{.sg_list = &room,
                            .num_sge = 1,
                            .opcode = IBV_WR_RDMA_READ,
                            .send_flags = IBV_SEND_SIGNALED};
        request.wr.rdma = {there.address, there.rkey};
        ibv_send_wr* bad = nullptr;
        must(ibv_post_send(id_->qp, &request, &bad), "ibv_post_send");
        ibv_wc completion{};
        while (ibv_poll_cq(cq_.get(), 1, &completion) == 0) {
            pollfd news{id_->channel->fd, POLLIN, 0};
            if (is_alone && poll(&news, 1, 1) > 0) throw Setback("an event during the read");
        }
        if (completion.status != IBV_WC_SUCCESS)
            throw Setback(ibv_wc_status_str(completion.status));
        if (word_ != greeting) throw os::Error(EIO, "the greeting is wrong");
    }

private:
    std::uint64_t word_ = 0;
    Id id_;
    Owned<ibv_cq, ibv_destroy_cq> cq_;
    Owned<rdma_cm_id, rdma_destroy_qp> with_qp_;
    Owned<ibv_mr, ibv_dereg_mr> mr_;
};

// The server

Channel listener_channel;
Id listener;

void listen_on(const std::string& port) {
    constexpr int backlog = 1024;
    listener_channel = make_event_channel();
    listener = make_id(listener_channel);
    must(rdma_bind_addr(listener.get(), LoopbackPort(std::stoi(port)).get()), "rdma_bind_addr");
    must(rdma_listen(listener.get(), backlog), "rdma_listen");
}

/// Until this many connections have ended, well or badly.
void serve(const std::string& count) {
    std::map<rdma_cm_id*, Endpoint> clients;
    say("serving");
    for (int left = std::stoi(count); left > 0;) {
        const Event event = next_event(listener_channel.get());
        if (event.type == RDMA_CM_EVENT_ESTABLISHED) continue;
        if (event.id == listener.get()) throw Setback(rdma_event_str(event.type));
        if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST &&
            clients.try_emplace(event.id, Id(event.id)).first->second.accept()) {
            continue;
        }
        if (event.type == RDMA_CM_EVENT_DISCONNECTED) rdma_disconnect(event.id);
        clients.erase(event.id);
        --left;
    }
}

// Clients

Id resolve(const Channel& channel, int port) {
    Id id = make_id(channel);
    must(rdma_resolve_addr(id.get(), nullptr, LoopbackPort(port).get(), resolve_milliseconds),
         "rdma_resolve_addr");
    await_event(channel.get(), RDMA_CM_EVENT_ADDR_RESOLVED);
    must(rdma_resolve_route(id.get(), resolve_milliseconds), "rdma_resolve_route");
    await_event(channel.get(), RDMA_CM_EVENT_ROUTE_RESOLVED);
    return id;
}

class Call {
public:
    Call(const Channel& channel, int port) : end_(resolve(channel, port)) {
        end_.connect();
        there_ = await(RDMA_CM_EVENT_ESTABLISHED).whereabouts;
    }

    Call& read() {
        end_.read_greeting(there_);
        return *this;
    }
    void hang_up() {
        rdma_disconnect(end_.id());
        await(RDMA_CM_EVENT_DISCONNECTED);
    }
    Event await(rdma_cm_event_type type) { return await_event(end_.id()->channel, type); }

private:
    Endpoint end_;
    Whereabouts there_{};
};

/// PORT,COUNT
void cycle(const std::string& arguments) {
    const std::vector<int> given = numbers_in(arguments);
    const Channel channel = make_event_channel();
    const std::int64_t start = microseconds_now();
    for (int i = 0; i < given.at(1); ++i) Call(channel, given[0]).hang_up();
    say(os::text("cycled ", given[1], " in ", microseconds_now() - start, " us"));
}

/// PORT,COUNT: every request is out before the first answer is taken.
void crowd(const std::string& arguments) {
    const std::vector<int> given = numbers_in(arguments);
    const Channel channel = make_event_channel();
    std::map<rdma_cm_id*, Endpoint> ends;
    for (int i = 0; i < given.at(1); ++i) {
        Id id = resolve(channel, given[0]);
        rdma_cm_id* key = id.get();
        ends.try_emplace(key, std::move(id));
    }
    for (auto& [id, end] : ends) end.connect();
    for (int i = 0; i < given[1]; ++i) {
        const Event event = await_event(channel.get(), RDMA_CM_EVENT_ESTABLISHED);
        ends.at(event.id).read_greeting(event.whereabouts, false);
    }
}

/// Calls each port in turn, for ever, whatever happens to the servers.
void pester(const std::string& ports) {
    const Channel channel = make_event_channel();
    for (;;) {
        for (const int port : numbers_in(ports)) {
            try {
                Call(channel, port).read().hang_up();
                say(os::text("called ", port));
            } catch (const Setback&) {
                poll(nullptr, 0, 1);
            }
        }
    }
}

/// Reads over one connection, for ever.
void converse(const std::string& port) {
    const Channel channel = make_event_channel();
    for (Call call(channel, std::stoi(port));; poll(nullptr, 0, 2)) {
        call.read();
        say("read");
    }
}

void outlive(const std::string& port) {
    const Channel channel = make_event_channel();
    Call call(channel, std::stoi(port));
    call.read();
    say("connected");
    call.await(RDMA_CM_EVENT_DISCONNECTED);
    say(os::text("disconnected at ", microseconds_now(), " us"));
}

void call_once(const std::string& port) {
    const Channel channel = make_event_channel();
    Call(channel, std::stoi(port)).read().hang_up();
}

/// The server may not be listening yet.
void insist(const std::string& port) {
    for (;; poll(nullptr, 0, 10)) {
        try {
            return call_once(port);
        } catch (const Setback& setback) {
            if (std::string(setback.what()) != rdma_event_str(RDMA_CM_EVENT_REJECTED)) throw;
        }
    }
}

}  // namespace

int listening_descriptor() {
    return listener_channel ? listener_channel->fd : -1;
}

Steps connection_steps() {
    return {{"listen", listen_on}, {"serve", serve},       {"insist", insist},
            {"call", call_once},   {"cycle", cycle},       {"crowd", crowd},
            {"pester", pester},    {"converse", converse}, {"outlive", outlive}};
}

}  // namespace softhca::tests::host
