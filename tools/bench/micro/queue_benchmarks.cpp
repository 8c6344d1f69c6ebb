// What posting and polling cost beneath libibverbs. One thread drives both ends of a connection, so
// a request's figure covers its way there, its acknowledgement and its completions.

#include <benchmark/benchmark.h>

#include "tools/bench/stages/fixture.hpp"

namespace softhca::device {
namespace {

constexpr std::int64_t longest_burst = 16;

/// Two RC QPs that are connected to each other, and share the fixture's CQ.
struct Loopback : bench::stages::Fixture {
    Loopback() : Fixture(transport::max_mtu) {
        connect(requester, responder);
        connect(responder, requester);
    }

    QueuePair requester = make_qp();
    QueuePair responder = make_qp();
};

void post_and_poll(benchmark::State& state, ibv_wr_opcode opcode) {
    const auto size = static_cast<std::uint32_t>(state.range(0));
    const std::size_t burst = state.range(1);
    Loopback loop;
    while (state.KeepRunningBatch(state.range(1))) {
        for (std::size_t posted = 0; posted < burst; ++posted)
            loop.post(loop.requester, loop.responder, opcode, size);
        for (std::size_t due = opcode == IBV_WR_SEND ? 2 * burst : burst; due > 0;) {
            due -= loop.poll();
        }
    }
    state.SetItemsProcessed(state.iterations());
}

/// One write comes first, so that the poll has a ring to check, as it has in any real program.
void empty_poll(benchmark::State& state) {
    Loopback loop;
    loop.post(loop.requester, loop.responder, IBV_WR_RDMA_WRITE, 64);
    while (loop.poll() == 0) continue;
    for ([[maybe_unused]] auto round : state) benchmark::DoNotOptimize(loop.poll());
}

void sizes_and_bursts(benchmark::internal::Benchmark* cases) {
    cases->ArgNames({"bytes", "burst"})
        ->ArgsProduct({{64, transport::max_mtu}, {1, longest_burst}});
}

BENCHMARK_CAPTURE(post_and_poll, send, IBV_WR_SEND)->Apply(sizes_and_bursts);
BENCHMARK_CAPTURE(post_and_poll, write, IBV_WR_RDMA_WRITE)->Apply(sizes_and_bursts);
BENCHMARK_CAPTURE(post_and_poll, read, IBV_WR_RDMA_READ)->Apply(sizes_and_bursts);
BENCHMARK(empty_poll);

}  // namespace
}  // namespace softhca::device
