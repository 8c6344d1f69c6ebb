// A client sends numbered messages to a server, and reconnects if the connection breaks. Both live
// in this process, to keep it short.
//
// It has a bug that no healthy network shows: a QP's error flushes its receives, and reconnect()
// does not post them again. --fixed does. See docs/testing.md.

#include <infiniband/verbs.h>
#include <poll.h>

#include <array>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>

namespace {

constexpr std::uint32_t message_count = 100;
constexpr std::uint32_t receive_count = 8;
constexpr int most_reconnections = 3;

/// Messages are text, so that they are easy to find in a capture.
using Message = std::array<char, 32>;

Message message_with(std::uint32_t number) {
    Message message{};
    std::snprintf(message.data(), message.size(), "message %u", number);
    return message;
}

void require(bool holds, const std::string& what) {
    if (!holds) throw std::runtime_error("cannot " + what);
}

template <typename Object>
using Owned = std::unique_ptr<Object, int (*)(Object*)>;

template <typename Object>
Owned<Object> own(Object* object, int (*destroy)(Object*), const char* what) {
    require(object != nullptr, what);
    return {object, destroy};
}

Owned<ibv_context> open_first_device() {
    const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list(ibv_get_device_list(nullptr),
                                                                    ibv_free_device_list);
    require(list && *list != nullptr, "find an RDMA device");
    return own(ibv_open_device(*list), ibv_close_device, "open the device");
}

void enter(ibv_qp& qp, ibv_qp_state state, ibv_qp_attr attributes = {}, int mask = 0) {
    attributes.qp_state = state;
    require(ibv_modify_qp(&qp, &attributes, IBV_QP_STATE | mask) == 0, "change a QP's state");
}

void connect(ibv_qp& qp, const ibv_qp& peer, std::uint32_t psn) {
    ibv_qp_attr to{
        .path_mtu = IBV_MTU_1024,
        .rq_psn = psn,
        .sq_psn = psn,
        .dest_qp_num = peer.qp_num,
        .ah_attr = {.grh = {.sgid_index = 1, .hop_limit = 1}, .is_global = 1, .port_num = 1},
        .min_rnr_timer = 12,
        .port_num = 1,
        .timeout = 14,
        .retry_cnt = 7,
        .rnr_retry = 3};
    require(ibv_query_gid(qp.context, 1, 1, &to.ah_attr.grh.dgid) == 0, "read GID 1");
    enter(qp, IBV_QPS_INIT, to, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    enter(qp, IBV_QPS_RTR, to,
          IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
              IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    enter(qp, IBV_QPS_RTS, to,
          IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
              IBV_QP_MAX_QP_RD_ATOMIC);
}

class Connection {
public:
    explicit Connection(bool is_fixed) : is_fixed_(is_fixed) {
        connect_both();
        post_receives();
    }

    /// Sends a message, and waits until both ends have its completion. Returns false if the
    /// connection broke first.
    bool deliver(std::uint32_t number) {
        const Message message = message_with(number);
        post_send(message);
        for (bool is_sent = false; !is_sent || last_received_ != message;) {
            const std::optional<ibv_wc> completion = next_completion();
            if (!completion || completion->status != IBV_WC_SUCCESS) {
                std::printf(
                    "message %u: %s\n", number,
                    completion ? ibv_wc_status_str(completion->status) : "the CQ has failed");
                return false;
            }
            if (completion->wr_id == send_slot) {
                is_sent = true;
            } else {
                last_received_ = slots_.at(completion->wr_id);
                post_receive(completion->wr_id);
            }
        }
        return true;
    }

    void reconnect() {
        disconnect();
        if (has_cq_failed_) replace_queues();
        connect_both();
        if (is_fixed_) post_receives();
    }

    /// Moves both QPs to ERR, which flushes their requests, and then resets them.
    void disconnect() {
        for (ibv_qp* qp : {client_.get(), server_.get()}) enter(*qp, IBV_QPS_ERR);
        while (outstanding_ > 0 && next_completion()) continue;
        for (ibv_qp* qp : {client_.get(), server_.get()}) enter(*qp, IBV_QPS_RESET);
    }

private:
    static constexpr std::uint64_t send_slot = receive_count;

    Owned<ibv_cq> create_cq() const {
        return own(ibv_create_cq(context_.get(), receive_count + 1, nullptr, nullptr, 0),
                   ibv_destroy_cq, "create a CQ");
    }

    Owned<ibv_qp> create_qp() const {
        ibv_qp_init_attr init_attr{.send_cq = cq_.get(),
                                   .recv_cq = cq_.get(),
                                   .cap = {1, receive_count, 1, 1, 0},
                                   .qp_type = IBV_QPT_RC,
                                   .sq_sig_all = 1};
        return own(ibv_create_qp(pd_.get(), &init_attr), ibv_destroy_qp, "create a QP");
    }

    /// A CQ that has failed cannot be used again, and neither can its QPs.
    void replace_queues() {
        client_.reset();
        server_.reset();
        cq_ = create_cq();
        client_ = create_qp();
        server_ = create_qp();
        has_cq_failed_ = false;
        outstanding_ = 0;
    }

    void connect_both() {
        // A new range of PSNs keeps late packets of the old connection from being accepted.
        first_psn_ += 1U << 20;
        connect(*server_, *client_, first_psn_);
        connect(*client_, *server_, first_psn_);
    }

    ibv_sge entry_of(std::uint64_t slot) const {
        return {reinterpret_cast<std::uintptr_t>(&slots_.at(slot)), sizeof slots_[0],
                region_->lkey};
    }

    void post_send(const Message& message) {
        slots_[send_slot] = message;
        ibv_sge entry = entry_of(send_slot);
        ibv_send_wr request{
            .wr_id = send_slot, .sg_list = &entry, .num_sge = 1, .opcode = IBV_WR_SEND};
        ibv_send_wr* refused = nullptr;
        require(ibv_post_send(client_.get(), &request, &refused) == 0, "post a send");
        ++outstanding_;
    }

    void post_receive(std::uint64_t slot) {
        ibv_sge entry = entry_of(slot);
        ibv_recv_wr request{.wr_id = slot, .sg_list = &entry, .num_sge = 1};
        ibv_recv_wr* refused = nullptr;
        require(ibv_post_recv(server_.get(), &request, &refused) == 0, "post a receive");
        ++outstanding_;
    }

    void post_receives() {
        for (std::uint64_t slot = 0; slot < receive_count; ++slot) post_receive(slot);
    }

    /// Returns nothing if the CQ has failed, since no completion will come then.
    std::optional<ibv_wc> next_completion() {
        for (; !has_cq_failed_; read_async_event()) {
            ibv_wc completion{};
            const int count = ibv_poll_cq(cq_.get(), 1, &completion);
            require(count >= 0, "poll the CQ");
            if (count == 0) continue;
            --outstanding_;
            return completion;
        }
        return std::nullopt;
    }

    /// Only an asynchronous event tells that a CQ has failed. This does not wait for one.
    void read_async_event() {
        pollfd events{.fd = context_->async_fd, .events = POLLIN};
        if (poll(&events, 1, 0) <= 0) return;
        ibv_async_event event{};
        require(ibv_get_async_event(context_.get(), &event) == 0, "read an event");
        if (event.event_type == IBV_EVENT_CQ_ERR) has_cq_failed_ = true;
        ibv_ack_async_event(&event);
    }

    bool is_fixed_;
    std::array<Message, receive_count + 1> slots_{};
    Message last_received_{};
    std::uint32_t first_psn_ = 0;
    int outstanding_ = 0;
    bool has_cq_failed_ = false;

    Owned<ibv_context> context_ = open_first_device();
    Owned<ibv_pd> pd_ = own(ibv_alloc_pd(context_.get()), ibv_dealloc_pd, "allocate a PD");
    Owned<ibv_mr> region_ =
        own(ibv_reg_mr(pd_.get(), slots_.data(), sizeof slots_, int{IBV_ACCESS_LOCAL_WRITE}),
            ibv_dereg_mr, "register memory");
    Owned<ibv_cq> cq_ = create_cq();
    Owned<ibv_qp> client_ = create_qp();
    Owned<ibv_qp> server_ = create_qp();
};

}  // namespace

int main(int count, char** arguments) try {
    std::setvbuf(stdout, nullptr, _IOLBF, 0);
    const bool is_fixed = count == 2 && arguments[1] == std::string("--fixed");
    require(count == 1 || is_fixed, "understand the arguments; the only one is --fixed");

    Connection connection(is_fixed);
    int reconnections = 0;
    for (std::uint32_t number = 1; number <= message_count; ++number) {
        while (!connection.deliver(number)) {
            require(++reconnections <= most_reconnections,
                    "deliver message " + std::to_string(number));
            connection.reconnect();
        }
    }
    connection.disconnect();
    std::printf("%u messages delivered; reconnections: %d\n", message_count, reconnections);
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "reconnect: %s\n", error.what());
    return 1;
}
