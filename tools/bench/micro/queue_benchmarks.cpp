// What posting and polling cost beneath libibverbs. One thread drives both ends of a connection, so
// a request's figure covers its way there, its acknowledgement and its completions.

#include <benchmark/benchmark.h>

#include <array>
#include <cstring>

#include "device/memory/memory_region.hpp"
#include "device/queues/queue_pair.hpp"
#include "tools/bench/verbs.hpp"

namespace softhca::device {
namespace {

/// Two RC QPs with one CQ, on a private fabric.
class Loop {
public:
    static constexpr std::uint32_t depth = 16;

    Loop() {
        connect(requester_, responder_);
        connect(responder_, requester_);
    }

    void post(ibv_wr_opcode opcode, std::uint32_t size) {
        const std::uintptr_t target = region_.start + transport::max_mtu;
        if (opcode == IBV_WR_SEND) {
            ibv_sge room{target, size, region_.local_key()};
            ibv_recv_wr receive{.sg_list = &room, .num_sge = 1};
            ibv_recv_wr* bad = nullptr;
            bench::require(responder_.post_receive(&receive, &bad) == 0, "post a receive");
        }
        ibv_sge entry{region_.start, size, region_.local_key()};
        ibv_send_wr request{.sg_list = &entry, .num_sge = 1, .opcode = opcode};
        request.wr.rdma = {target, region_.remote_key()};
        ibv_send_wr* bad = nullptr;
        bench::require(requester_.post_send(&request, &bad) == 0, "post a request");
    }

    std::size_t poll() {
        const std::size_t count = cq_.poll(completions_);
        for (const ibv_wc& completion : std::span(completions_).first(count)) {
            bench::require(completion.status == IBV_WC_SUCCESS, "complete a request");
        }
        return count;
    }

private:
    static Settings private_fabric() {
        return Settings::parse([](std::string_view variable) {
            return variable == "SOFTHCA_FABRIC" ? "new" : nullptr;
        });
    }

    void connect(QueuePair& qp, const QueuePair& peer) {
        bench::QpAddress address{.number = peer.number()};
        std::memcpy(&address.gid, &context_.adapter().gids[1], sizeof address.gid);
        bench::walk_to_rts(address, IBV_MTU_4096, std::bind_front(&QueuePair::modify, &qp));
    }

    Attachment attachment_{private_fabric()};
    Context context_{attachment_, attachment_.view().devices[0]};
    ProtectionDomain domain_{context_};
    std::array<std::uint8_t, 2 * transport::max_mtu> buffer_{};
    std::array<ibv_wc, 2 * depth> completions_{};
    const std::uintptr_t start_ = reinterpret_cast<std::uintptr_t>(buffer_.data());
    MemoryRegion region_{
        domain_, {start_, buffer_.size(), start_}, IBV_ACCESS_LOCAL_WRITE | bench::remote_access};
    CompletionQueue cq_{context_, 2 * depth, {}, nullptr};
    const QueuePair::Shape shape_{.domain = &domain_,
                                  .send_cq = &cq_,
                                  .receive_cq = &cq_,
                                  .capacity = {depth, depth, 1, 1, 0},
                                  .signals_all = true};
    QueuePair requester_{context_, shape_, nullptr};
    QueuePair responder_{context_, shape_, nullptr};
};

void post_and_poll(benchmark::State& state, ibv_wr_opcode opcode) {
    const auto size = static_cast<std::uint32_t>(state.range(0));
    const std::size_t burst = state.range(1);
    Loop loop;
    while (state.KeepRunningBatch(state.range(1))) {
        for (std::size_t posted = 0; posted < burst; ++posted) loop.post(opcode, size);
        for (std::size_t due = opcode == IBV_WR_SEND ? 2 * burst : burst; due > 0;) {
            due -= loop.poll();
        }
    }
    state.SetItemsProcessed(state.iterations());
}

/// With a ring to look at, as after any traffic.
void empty_poll(benchmark::State& state) {
    Loop loop;
    loop.post(IBV_WR_RDMA_WRITE, 64);
    while (loop.poll() == 0) continue;
    for ([[maybe_unused]] auto round : state) benchmark::DoNotOptimize(loop.poll());
}

void sizes_and_bursts(benchmark::internal::Benchmark* cases) {
    cases->ArgNames({"bytes", "burst"})->ArgsProduct({{64, transport::max_mtu}, {1, Loop::depth}});
}

BENCHMARK_CAPTURE(post_and_poll, send, IBV_WR_SEND)->Apply(sizes_and_bursts);
BENCHMARK_CAPTURE(post_and_poll, write, IBV_WR_RDMA_WRITE)->Apply(sizes_and_bursts);
BENCHMARK_CAPTURE(post_and_poll, read, IBV_WR_RDMA_READ)->Apply(sizes_and_bursts);
BENCHMARK(empty_poll);

}  // namespace
}  // namespace softhca::device
