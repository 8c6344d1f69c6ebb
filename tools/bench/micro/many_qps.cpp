// What many connected QPs cost: the message rate of 10,000 against that of 10, and their memory.
// One thread drives both ends of every connection. Run it as `softhca run -- softhca-many-qps`.
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <fstream>
#include <memory>
#include <vector>

#include "tools/common/statistics.hpp"
#include "tools/common/verbs.hpp"

namespace softhca::bench {
namespace {

using namespace common;

using Clock = std::chrono::steady_clock;

constexpr std::size_t few = 10;
constexpr std::size_t many = 10'000;
constexpr std::uint32_t queue_depth = 16;
constexpr int in_flight = few * queue_depth;
constexpr std::uint32_t message_size = 64;
constexpr int turns = 15;
constexpr std::chrono::milliseconds turn_length{100};

/// QPs that are connected in pairs, share a CQ, and take turns to send.
class QpSet {
public:
    QpSet(ibv_pd* pd, std::size_t size, std::uint32_t depth)
        : mr_(register_memory(pd, buffer_.data(), buffer_.size())),
          cq_(create_cq(pd->context, 2 * in_flight)) {
        while (qps_.size() < size) qps_.push_back(create_qp(pd, cq_.get(), depth, depth));
        for (std::size_t i = 0; i < size; ++i) {
            connect_qp(qps_[i].get(), QpAddress::of(*qps_[i ^ 1]), IBV_MTU_1024);
            for (std::uint32_t n = 0; n < depth; ++n) post_receive(i);
        }
        // Every slot of every queue is used once, so that all of their memory is resident.
        for (std::size_t sent = 0; sent < size * depth; sent += in_flight) burst(IBV_WR_SEND);
    }

    /// Sends for one turn, and returns the messages a second.
    double rate(ibv_wr_opcode opcode) {
        const Clock::time_point start = Clock::now();
        double messages = 0;
        for (; Clock::now() - start < turn_length; messages += in_flight) burst(opcode);
        return messages / std::chrono::duration<double>(Clock::now() - start).count();
    }

private:
    std::uintptr_t source() const { return reinterpret_cast<std::uintptr_t>(buffer_.data()); }
    std::uintptr_t target() const { return source() + message_size; }

    void post_receive(std::size_t index) {
        common::post_receive(qps_[index].get(), {target(), message_size, mr_->lkey}, index);
    }

    /// Posts `in_flight` requests, each to the next QP, and waits for them all.
    void burst(ibv_wr_opcode opcode) {
        ibv_sge entry{source(), message_size, mr_->lkey};
        ibv_send_wr request{.sg_list = &entry, .num_sge = 1, .opcode = opcode};
        request.wr.rdma = {target(), mr_->rkey};
        for (int i = 0; i < in_flight; ++i) {
            post_send(qps_[next_].get(), request);
            if (++next_ == qps_.size()) next_ = 0;
        }
        std::array<ibv_wc, 32> completions;
        for (int left = opcode == IBV_WR_SEND ? 2 * in_flight : in_flight; left > 0;) {
            for (const ibv_wc& completion : poll_cq(cq_.get(), completions)) {
                if (completion.opcode == IBV_WC_RECV) post_receive(completion.wr_id);
                --left;
            }
        }
    }

    std::array<std::uint8_t, 2 * message_size> buffer_{};
    Owned<ibv_mr> mr_;
    Owned<ibv_cq> cq_;
    std::vector<Owned<ibv_qp>> qps_;
    std::size_t next_ = 0;
};

double resident_kib() {
    double mapped = 0;
    double resident = 0;
    std::ifstream("/proc/self/statm") >> mapped >> resident;
    return resident * getpagesize() / 1024;
}

/// Creates many QPs, and prints how much resident memory each has added.
std::unique_ptr<QpSet> make_and_report_memory(ibv_pd* pd, std::uint32_t depth) {
    const double before = resident_kib();
    auto qps = std::make_unique<QpSet>(pd, many, depth);
    std::printf("%.1f KiB resident for each of %zu QPs, with two queues of depth %u\n",
                (resident_kib() - before) / many, many, depth);
    return qps;
}

/// Alternates between the two sets, so that other load on the machine slows both alike.
void compare(const char* name, ibv_wr_opcode opcode, QpSet& small, QpSet& large) {
    std::vector<double> small_rates(turns);
    std::vector<double> large_rates(turns);
    for (int turn = 0; turn < turns; ++turn) {
        small_rates[turn] = small.rate(opcode) / 1e6;
        large_rates[turn] = large.rate(opcode) / 1e6;
    }
    std::printf("%-6s %.2f M/s on %zu QPs, %.2f M/s on %zu: a ratio of %.2f\n", name,
                median(small_rates), few, median(large_rates), many,
                median(large_rates) / median(small_rates));
}

void measure() {
    const Owned<ibv_context> context = open_first_device();
    const Owned<ibv_pd> pd = allocate_pd(context.get());
    QpSet small(pd.get(), few, queue_depth);
    const auto large = make_and_report_memory(pd.get(), queue_depth);
    make_and_report_memory(pd.get(), 1);

    std::printf("%u-byte messages, %d in flight, median of %d turns\n", message_size, in_flight,
                turns);
    compare("writes", IBV_WR_RDMA_WRITE, small, *large);
    compare("sends", IBV_WR_SEND, small, *large);
}

}  // namespace
}  // namespace softhca::bench

int main() try { softhca::bench::measure(); } catch (const std::exception& error) {
    std::fprintf(stderr, "softhca-many-qps: %s\n", error.what());
    return 1;
}
