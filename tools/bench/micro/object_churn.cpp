// How much one thread's RDMA writes slow down while another thread creates and destroys objects.
// Run it as `softhca run -- softhca-object-churn`.
#include <array>
#include <chrono>
#include <cstdio>
#include <functional>
#include <future>

#include "tools/common/statistics.hpp"
#include "tools/common/verbs.hpp"

using namespace softhca::common;
using namespace std::chrono_literals;

namespace {

constexpr int in_flight = 16;
constexpr int rounds = 21;
constexpr std::chrono::duration<double> turn_length = 100ms;

/// Calls `step` for one turn, and returns its calls a second.
double rate_of(const std::function<void()>& step) {
    const auto end = std::chrono::steady_clock::now() + turn_length;
    double calls = 0;
    for (; std::chrono::steady_clock::now() < end; ++calls) step();
    return calls / turn_length.count();
}

/// Runs the traffic alone and beside `churn` in turns, so that other load slows both alike.
void compare(const char* name, const std::function<void()>& burst,
             const std::function<void()>& churn) {
    std::vector<double> alone(rounds), ratios(rounds), objects(rounds);
    for (int round = 0; round < rounds; ++round) {
        alone[round] = rate_of(burst);
        std::future<double> churn_rate = std::async(std::launch::async, rate_of, churn);
        ratios[round] = rate_of(burst) / alone[round];
        objects[round] = churn_rate.get();
    }
    std::printf("%.2f M writes/s alone, and %.2f of that beside %.2f M %s/s\n",
                median(alone) * in_flight / 1e6, median(ratios), median(objects) / 1e6, name);
}

}  // namespace

int main() try {
    const auto context = open_first_device();
    const auto pd = allocate_pd(context.get());
    const auto cq = create_cq(context.get(), in_flight);
    std::vector<char> buffer(128), other(4096);
    const auto mr = register_memory(pd.get(), buffer.data(), buffer.size());
    const auto qp = create_qp(pd.get(), cq.get(), in_flight, 1);
    const QpAddress self = QpAddress::of(*qp);
    connect_qp(qp.get(), self, IBV_MTU_1024);

    ibv_sge source{reinterpret_cast<std::uintptr_t>(buffer.data()), 64, mr->lkey};
    ibv_send_wr request{.sg_list = &source, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE};
    request.wr.rdma = {source.addr + source.length, mr->rkey};
    std::array<ibv_wc, in_flight> completions{};
    const auto burst = [&] {
        for (int i = 0; i < in_flight; ++i) post_send(qp.get(), request);
        for (std::size_t done = 0; done < in_flight;) done += poll_cq(cq.get(), completions).size();
    };
    ibv_ah_attr path{.grh = {.dgid = self.gid, .sgid_index = 1}, .is_global = 1, .port_num = 1};
    compare("empty calls", burst, [] {});
    compare("address handles", burst,
            [&] { own(ibv_create_ah(pd.get(), &path), ibv_destroy_ah, "create an AH"); });
    compare("regions", burst, [&] { register_memory(pd.get(), other.data(), other.size()); });
} catch (const std::exception& error) {
    std::fprintf(stderr, "softhca-object-churn: %s\n", error.what());
    return 1;
}
