#include <algorithm>
#include <vector>

#include "os/cpu.hpp"
#include "tools/bench/verbs.hpp"
#include "tools/bench/worker/backend.hpp"

namespace softhca::bench {
namespace {

/// RC through libibverbs. As in perftest, each request is posted by a call of its own.
class VerbsContender final : public Contender {
public:
    explicit VerbsContender(const Workplace& place) : place_(place) {
        ibv_port_attr port{};
        require(ibv_query_port(context_.get(), 1, &port) == 0, "query the port");
        while (qps_.size() < place.role.setup.queue_pairs) {
            qps_.push_back(
                create_qp(pd_.get(), cq_.get(), send_depth, qps_.empty() ? receive_depth : 1));
            ibv_qp* qp = qps_.back().get();
            connect_qp(qp, place.partner.trade(QpAddress::of(*qp)), port.active_mtu);
        }
        for (std::uint32_t i = 0; i < receive_depth; ++i) post_receive();
        remote_outbox_ = place.partner.trade(Remote::of(*outbox_));
        remote_inbox_ = place.partner.trade(Remote::of(*inbox_));
    }

    void begin(const Job& job) override {
        job_ = job;
        window_ = std::clamp(most_bytes_in_flight / job.size, 2U, send_depth);
        stamps_sent_ = stamps_received_ = 0;

        const bool fetches =
            job.operation == Operation::read || job.operation == Operation::fetch_add;
        entry_ = entry_in(fetches ? *inbox_ : *outbox_, job.size);
        request_ = {.sg_list = &entry_, .num_sge = 1};
        switch (job.operation) {
        case Operation::send: request_.opcode = IBV_WR_SEND; break;
        case Operation::write:
            request_.opcode = IBV_WR_RDMA_WRITE;
            request_.wr.rdma = {remote_inbox_.address, remote_inbox_.key};
            break;
        case Operation::read:
            request_.opcode = IBV_WR_RDMA_READ;
            request_.wr.rdma = {remote_outbox_.address, remote_outbox_.key};
            break;
        case Operation::fetch_add:
            request_.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
            request_.wr.atomic = {remote_inbox_.address, 1, 0, remote_inbox_.key};
        }
    }

    void send() override {
        if (!spins_on_memory()) return post_send();
        place_.outbox[job_.size - 1] = ++stamps_sent_;
        post_send();
        flush();
    }

    void receive() override {
        if (spins_on_memory()) {
            const std::atomic_ref stamp(place_.inbox[job_.size - 1]);
            for (++stamps_received_; stamp != stamps_received_;) os::relax_cpu();
            return;
        }
        while (arrivals_ == 0) reap();
        --arrivals_;
        ++receives_owed_;
        if (job_.pattern == Pattern::stream) replenish();
    }

    void flush() override {
        while (in_flight_ > 0) reap();
        replenish();
    }

private:
    static constexpr std::uint32_t send_depth = 128;
    static constexpr std::uint32_t receive_depth = 512;
    static constexpr std::uint32_t most_bytes_in_flight = 8 << 20;

    struct Remote {
        std::uint64_t address;
        std::uint32_t key;

        static Remote of(const ibv_mr& mr) {
            return {reinterpret_cast<std::uintptr_t>(mr.addr), mr.rkey};
        }
    };

    static ibv_sge entry_in(const ibv_mr& mr, std::size_t size) {
        return {reinterpret_cast<std::uintptr_t>(mr.addr), static_cast<std::uint32_t>(size),
                mr.lkey};
    }

    /// As ib_write_lat does: a message has arrived once its last byte has changed.
    bool spins_on_memory() const {
        return job_.pattern == Pattern::ping_pong && job_.operation == Operation::write;
    }

    void post_send() {
        while (in_flight_ == window_) reap();
        ibv_send_wr* bad = nullptr;
        require(ibv_post_send(qps_[next_qp_].get(), &request_, &bad) == 0, "post a request");
        ++in_flight_;
        if (++next_qp_ == qps_.size()) next_qp_ = 0;
        replenish();  // only now, while the message is on its way
    }

    void post_receive() {
        ibv_sge entry = entry_in(*inbox_, inbox_->length);
        ibv_recv_wr request{.sg_list = &entry, .num_sge = 1};
        ibv_recv_wr* bad = nullptr;
        require(ibv_post_recv(qps_[0].get(), &request, &bad) == 0, "post a receive");
    }

    void replenish() {
        for (; receives_owed_ > 0; --receives_owed_) post_receive();
    }

    void reap() {
        std::array<ibv_wc, 16> completions;
        const int count = ibv_poll_cq(cq_.get(), completions.size(), completions.data());
        require(count >= 0, "poll the CQ");
        for (const ibv_wc& completion : std::span(completions).first(count)) {
            if (completion.status != IBV_WC_SUCCESS) {
                throw os::Error(EIO, "a request failed: ", ibv_wc_status_str(completion.status));
            }
            completion.opcode == IBV_WC_RECV ? ++arrivals_ : --in_flight_;
        }
        if (count == 0 && job_.sleeps) arm_or_sleep();
    }

    /// The CQ is polled once more between the two, for what came before it was armed.
    void arm_or_sleep() {
        is_armed_ = !is_armed_;
        if (is_armed_) return require(ibv_req_notify_cq(cq_.get(), 0) == 0, "arm the CQ");
        ibv_cq* cq = nullptr;
        void* cq_context = nullptr;
        require(ibv_get_cq_event(channel_.get(), &cq, &cq_context) == 0, "wait for an event");
        ibv_ack_cq_events(cq, 1);
    }

    const Workplace& place_;
    Owned<ibv_context> context_ = open_first_device();
    Owned<ibv_pd> pd_ = own(ibv_alloc_pd(context_.get()), ibv_dealloc_pd, "allocate a PD");
    Owned<ibv_mr> outbox_ = register_memory(pd_.get(), place_.outbox.data(), place_.outbox.size());
    Owned<ibv_mr> inbox_ = register_memory(pd_.get(), place_.inbox.data(), place_.inbox.size());
    Owned<ibv_comp_channel> channel_ =
        own(ibv_create_comp_channel(context_.get()), ibv_destroy_comp_channel, "create a channel");
    Owned<ibv_cq> cq_ =
        own(ibv_create_cq(context_.get(), send_depth + receive_depth, nullptr, channel_.get(), 0),
            ibv_destroy_cq, "create a CQ");
    std::vector<Owned<ibv_qp>> qps_;  ///< they take turns; only the first receives
    Remote remote_outbox_{};
    Remote remote_inbox_{};

    Job job_;
    ibv_sge entry_{};
    ibv_send_wr request_{};
    std::size_t next_qp_ = 0;
    std::uint32_t window_ = 0;
    std::uint32_t in_flight_ = 0;
    std::uint32_t arrivals_ = 0;  ///< that receive() has not yet returned
    std::uint32_t receives_owed_ = 0;
    std::uint8_t stamps_sent_ = 0;
    std::uint8_t stamps_received_ = 0;
    bool is_armed_ = false;
};

}  // namespace

std::unique_ptr<Contender> connect_verbs(const Workplace& place) {
    return std::make_unique<VerbsContender>(place);
}

}  // namespace softhca::bench
