// librdmacm for tests. A helper whose own call fails throws, which fails the test.
#pragma once

#include <netdb.h>
#include <rdma/rdma_cma.h>

#include <cstring>
#include <memory>
#include <stdexcept>
#include <string>

#include "os/error.hpp"
#include "tests/verbs-provider/verbs/support.hpp"

namespace softhca::tests {

/// The errno of a librdmacm call, or 0.
inline int errno_of(int result) {
    return result < 0 ? errno : 0;
}

struct SocketAddress {
    SocketAddress(const char* ip, std::uint16_t port) {
        const addrinfo hints{.ai_flags = AI_NUMERICHOST};
        addrinfo* found = nullptr;
        if (getaddrinfo(ip, std::to_string(port).c_str(), &hints, &found) != 0) must(EINVAL, ip);
        std::memcpy(&storage, found->ai_addr, found->ai_addrlen);
        freeaddrinfo(found);
    }
    sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }

    sockaddr_storage storage{};
};

inline std::string ip_of(const sockaddr* address) {
    std::string text(NI_MAXHOST, '\0');
    getnameinfo(address, sizeof(sockaddr_in6), text.data(), NI_MAXHOST, nullptr, 0, NI_NUMERICHOST);
    text.resize(text.find('\0'));
    return text;
}

/// An event that has been acknowledged.
struct CmEvent : rdma_cm_event {
    std::string private_data;

    /// The private data, less its padding.
    std::string words() const { return private_data.substr(0, private_data.find('\0')); }
};

struct EventChannel {
    EventChannel() { must(error_of(channel.get()), "rdma_create_event_channel"); }

    int descriptor() const { return channel->fd; }

    /// Throws unless the next event is of this type.
    CmEvent expect(rdma_cm_event_type type) const {
        if (!is_readable(descriptor(), default_limit)) must(ETIMEDOUT, rdma_event_str(type));
        rdma_cm_event* raw = nullptr;
        os::check(rdma_get_cm_event(channel.get(), &raw), "rdma_get_cm_event");
        const auto* bytes = static_cast<const char*>(raw->param.conn.private_data);
        CmEvent event{*raw, {bytes, bytes + raw->param.conn.private_data_len}};
        rdma_ack_cm_event(raw);
        if (event.event == type) return event;
        throw os::Error(EPROTO, rdma_event_str(event.event), " with status ", event.status,
                        " came in place of ", rdma_event_str(type));
    }

    std::unique_ptr<rdma_event_channel, void (*)(rdma_event_channel*)> channel{
        rdma_create_event_channel(), rdma_destroy_event_channel};
};

inline rdma_conn_param saying(std::string_view words = {}) {
    return {.private_data = words.data(),
            .private_data_len = static_cast<std::uint8_t>(words.size()),
            .responder_resources = 1,
            .initiator_depth = 1,
            .retry_count = 7,
            .rnr_retry_count = 7};
}

/// An rdma_cm_id, with its QP once it has one.
class CmId {
public:
    explicit CmId(const EventChannel& channel, rdma_port_space space = RDMA_PS_TCP)
        : channel_(&channel) {
        os::check(rdma_create_id(channel.channel.get(), &id, nullptr, space), "rdma_create_id");
    }
    CmId(const EventChannel& channel, const CmEvent& request)
        : id(request.id), channel_(&channel) {}
    CmId(const CmId&) = delete;
    ~CmId() {
        if (id->qp != nullptr) rdma_destroy_qp(id);
        EXPECT_EQ(rdma_destroy_id(id), 0);
    }

    std::uint16_t port() const { return ntohs(rdma_get_src_port(id)); }

    template <typename Value>
    int try_set(int option, Value value) const {
        return errno_of(rdma_set_option(id, RDMA_OPTION_ID, option, &value, sizeof value));
    }
    int try_bind(const char* ip, std::uint16_t port) const {
        return errno_of(rdma_bind_addr(id, SocketAddress(ip, port).get()));
    }
    void listen(const char* ip, std::uint16_t port) const {
        must(try_bind(ip, port), "rdma_bind_addr");
        os::check(rdma_listen(id, 1), "rdma_listen");
    }
    void start_resolving(const char* ip, std::uint16_t port) const {
        os::check(rdma_resolve_addr(id, nullptr, SocketAddress(ip, port).get(), 1000), "resolve");
    }
    void resolve(const char* ip, std::uint16_t port) const {
        start_resolving(ip, port);
        channel_->expect(RDMA_CM_EVENT_ADDR_RESOLVED);
        os::check(rdma_resolve_route(id, 1000), "rdma_resolve_route");
        channel_->expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
    }
    void create_qp() const {
        ibv_qp_init_attr wanted{.cap = {4, 4, 1, 1, 0}, .qp_type = id->qp_type, .sq_sig_all = 1};
        os::check(rdma_create_qp(id, nullptr, &wanted), "rdma_create_qp");
    }
    /// Resolves, makes a QP and sends the request.
    void call(const char* ip, std::uint16_t port, rdma_conn_param parameters = saying()) const {
        resolve(ip, port);
        create_qp();
        os::check(rdma_connect(id, &parameters), "rdma_connect");
    }
    void accept(rdma_conn_param parameters = saying()) const {
        create_qp();
        os::check(rdma_accept(id, &parameters), "rdma_accept");
    }

    ibv_qp_attr attributes() const {
        ibv_qp_attr values{};
        ibv_qp_init_attr initial{};
        must(ibv_query_qp(id->qp, &values, ~0, &initial), "ibv_query_qp");
        return values;
    }
    /// Whether the peer acknowledges an empty write.
    bool reaches_peer() const {
        ibv_send_wr write{.opcode = IBV_WR_RDMA_WRITE};
        ibv_send_wr* refused = nullptr;
        must(ibv_post_send(id->qp, &write, &refused), "ibv_post_send");
        return next_completion(id->send_cq).status == IBV_WC_SUCCESS;
    }

    rdma_cm_id* id = nullptr;

private:
    const EventChannel* channel_;
};

inline constexpr std::uint16_t service_port = 7471;

/// A listener and a client, each on its own channel.
struct Parties {
    /// Sends the client's request, and takes it from the listener.
    CmEvent request(const char* ip = "127.0.0.1", rdma_conn_param parameters = saying()) {
        client.call(ip, service_port, parameters);
        CmEvent event = server_side.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
        server.emplace(server_side, event);
        return event;
    }
    void establish(const char* ip = "127.0.0.1") {
        request(ip);
        server->accept();
        client_side.expect(RDMA_CM_EVENT_ESTABLISHED);
        server_side.expect(RDMA_CM_EVENT_ESTABLISHED);
    }

    rdma_port_space space = RDMA_PS_TCP;
    EventChannel server_side;
    EventChannel client_side;
    CmId listener{server_side, space};
    CmId client{client_side, space};
    std::optional<CmId> server;
};

}  // namespace softhca::tests
