#include <algorithm>
#include <vector>

#include "os/cpu.hpp"
#include "tools/bench/worker/backend.hpp"
#include "tools/common/verbs.hpp"

namespace softhca::bench {
namespace {

using namespace common;

/// RC through libibverbs. As in perftest, each request is posted by a call of its own.
class VerbsBackend final : public Backend {
public:
    explicit VerbsBackend(const BackendEnvironment& environment) : environment_(environment) {
        ibv_port_attr port{};
        require(ibv_query_port(context_.get(), 1, &port) == 0, "query the port");
        require(!environment.config.setup.is_between_hosts || port.active_mtu == IBV_MTU_1024,
                "get the RDMA MTU of 1024 that an Ethernet MTU of 1500 gives");
        while (qps_.size() < environment.config.setup.queue_pairs) {
            qps_.push_back(
                create_qp(pd_.get(), cq_.get(), send_depth, qps_.empty() ? receive_depth : 1));
            ibv_qp* qp = qps_.back().get();
            connect_qp(qp, environment.peer.exchange(QpAddress::of(*qp)), port.active_mtu);
        }
        replenish();
        remote_send_ = environment.peer.exchange(Remote::of(*send_region_));
        remote_receive_ = environment.peer.exchange(Remote::of(*receive_region_));
    }

    void begin(const Job& job) override {
        job_ = job;
        window_ = std::clamp(most_bytes_in_flight / job.size, 2U, send_depth);
        stamps_sent_ = stamps_received_ = 0;

        const bool fetches =
            job.operation == Operation::read || job.operation == Operation::fetch_add;
        entry_ = entry_in(fetches ? *receive_region_ : *send_region_, job.size);
        request_ = {.sg_list = &entry_, .num_sge = 1};
        switch (job.operation) {
        case Operation::send: request_.opcode = IBV_WR_SEND; break;
        case Operation::write:
            request_.opcode = IBV_WR_RDMA_WRITE;
            request_.wr.rdma = {remote_receive_.address, remote_receive_.key};
            break;
        case Operation::read:
            request_.opcode = IBV_WR_RDMA_READ;
            request_.wr.rdma = {remote_send_.address, remote_send_.key};
            break;
        case Operation::fetch_add:
            request_.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
            request_.wr.atomic = {remote_receive_.address, 1, 0, remote_receive_.key};
        }
    }

    void send() override {
        if (!spins_on_memory()) return post_send();
        environment_.send_buffer[job_.size - 1] = ++stamps_sent_;
        post_send();
        flush();
    }

    void receive() override {
        if (spins_on_memory()) {
            const std::atomic_ref stamp(environment_.receive_buffer[job_.size - 1]);
            for (++stamps_received_; stamp != stamps_received_;) os::relax_cpu();
            return;
        }
        while (arrivals_ == 0) poll_cq();
        --arrivals_;
        ++receives_to_post_;
        if (job_.pattern == Pattern::stream) replenish();
    }

    void flush() override {
        while (in_flight_ > 0) poll_cq();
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
        while (in_flight_ == window_) poll_cq();
        common::post_send(qps_[next_qp_].get(), request_);
        ++in_flight_;
        if (++next_qp_ == qps_.size()) next_qp_ = 0;
        replenish();  // after the send, so that it adds no latency
    }

    void replenish() {
        for (; receives_to_post_ > 0; --receives_to_post_)
            post_receive(qps_[0].get(), entry_in(*receive_region_, receive_region_->length));
    }

    void poll_cq() {
        std::array<ibv_wc, 16> buffer;
        const std::span<ibv_wc> completions = common::poll_cq(cq_.get(), buffer);
        for (const ibv_wc& completion : completions)
            completion.opcode == IBV_WC_RECV ? ++arrivals_ : --in_flight_;
        if (completions.empty() && job_.sleeps) arm_or_sleep();
    }

    /// Calls alternate between arming the CQ and sleeping. The poll between them finds completions
    /// that came before the CQ was armed.
    void arm_or_sleep() {
        is_armed_ = !is_armed_;
        if (is_armed_) return require(ibv_req_notify_cq(cq_.get(), 0) == 0, "arm the CQ");
        ibv_cq* cq = nullptr;
        void* cq_context = nullptr;
        require(ibv_get_cq_event(channel_.get(), &cq, &cq_context) == 0, "wait for an event");
        ibv_ack_cq_events(cq, 1);
    }

    const BackendEnvironment& environment_;
    Owned<ibv_context> context_ = open_first_device();
    Owned<ibv_pd> pd_ = allocate_pd(context_.get());
    Owned<ibv_mr> send_region_ = register_memory(pd_.get(), environment_.send_buffer.data(),
                                                 environment_.send_buffer.size());
    Owned<ibv_mr> receive_region_ = register_memory(pd_.get(), environment_.receive_buffer.data(),
                                                    environment_.receive_buffer.size());
    Owned<ibv_comp_channel> channel_ =
        own(ibv_create_comp_channel(context_.get()), ibv_destroy_comp_channel, "create a channel");
    Owned<ibv_cq> cq_ = create_cq(context_.get(), send_depth + receive_depth, channel_.get());
    std::vector<Owned<ibv_qp>> qps_;  ///< they take turns; only the first receives
    Remote remote_send_{};
    Remote remote_receive_{};

    Job job_;
    ibv_sge entry_{};
    ibv_send_wr request_{};
    std::size_t next_qp_ = 0;
    std::uint32_t window_ = 0;
    std::uint32_t in_flight_ = 0;
    std::uint32_t arrivals_ = 0;  ///< messages that receive() has not yet returned
    std::uint32_t receives_to_post_ = receive_depth;
    std::uint8_t stamps_sent_ = 0;
    std::uint8_t stamps_received_ = 0;
    bool is_armed_ = false;
};

}  // namespace

std::unique_ptr<Backend> connect_verbs(const BackendEnvironment& environment) {
    return std::make_unique<VerbsBackend>(environment);
}

}  // namespace softhca::bench
