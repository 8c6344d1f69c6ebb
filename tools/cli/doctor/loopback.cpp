// The self-test's verbs program. It loads libibverbs late, so that the command runs without it.

#include <fmt/format.h>

#include <array>
#include <chrono>
#include <numeric>

#include "tools/cli/base/subcommands.hpp"
#include "tools/common/verbs.hpp"

namespace softhca::cli {
namespace {

using common::Owned;

/// Two RC QPs that are connected to each other.
class Loopback {
public:
    using Buffer = std::array<std::uint64_t, 1000>;  // several packets

    Loopback() {
        constexpr std::uint8_t timeout = 18;  // about a second, in case the machine is busy
        connect_qp(requester_.get(), common::QpAddress::of(*responder_), IBV_MTU_1024, timeout);
        connect_qp(responder_.get(), common::QpAddress::of(*requester_), IBV_MTU_1024, timeout);
    }

    void test_transfer(ibv_wr_opcode opcode, const char* name) {
        std::iota(near().begin(), near().end(), 1);
        std::iota(far().begin(), far().end(), near().size() + 1);
        const Buffer source = opcode == IBV_WR_RDMA_READ ? far() : near();
        if (opcode == IBV_WR_SEND) common::post_receive(responder_.get(), entry(far()));
        perform({.opcode = opcode, .wr = {.rdma = {entry(far()).addr, region_->rkey}}},
                entry(near()), name);
        if (opcode == IBV_WR_SEND) await_completion(name);
        if (near() != source || far() != source) throw os::Error(EIO, name, " moved wrong data");
    }

    void test_atomic() {
        far()[0] = 40;
        ibv_send_wr request{.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD};
        request.wr.atomic = {entry(far()).addr, 2, 0, region_->rkey};
        perform(request, entry(near(), sizeof(std::uint64_t)), "an atomic");
        if (near()[0] != 40 || far()[0] != 42) throw os::Error(EIO, "an atomic added wrongly");
    }

private:
    Buffer& near() { return memory_[0]; }
    Buffer& far() { return memory_[1]; }
    ibv_sge entry(const Buffer& buffer, std::uint32_t size = sizeof(Buffer)) const {
        return {reinterpret_cast<std::uintptr_t>(buffer.data()), size, region_->lkey};
    }

    void perform(ibv_send_wr request, ibv_sge local, const char* name) {
        request.sg_list = &local;
        request.num_sge = 1;
        common::post_send(requester_.get(), request);
        await_completion(name);
    }

    void await_completion(const char* name) {
        const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(10);
        std::array<ibv_wc, 1> completion{};
        while (common::poll_cq(cq_.get(), completion, name).empty()) {
            if (std::chrono::steady_clock::now() > deadline) {
                throw os::Error(ETIMEDOUT, name, " did not complete");
            }
        }
    }

    std::array<Buffer, 2> memory_{};
    Owned<ibv_context> context_ = common::open_first_device("");
    Owned<ibv_pd> pd_ = common::allocate_pd(context_.get());
    Owned<ibv_mr> region_ = common::register_memory(pd_.get(), &memory_, sizeof memory_);
    Owned<ibv_cq> cq_ = common::create_cq(context_.get(), 4);
    Owned<ibv_qp> requester_ = common::create_qp(pd_.get(), cq_.get(), 1, 1);
    Owned<ibv_qp> responder_ = common::create_qp(pd_.get(), cq_.get(), 1, 1);
};

}  // namespace

int test_device(const Invocation& /*invocation*/, const fabric::Settings& /*settings*/) {
    Loopback loop;
    loop.test_transfer(IBV_WR_SEND, "a send");
    loop.test_transfer(IBV_WR_RDMA_WRITE, "a write");
    loop.test_transfer(IBV_WR_RDMA_READ, "a read");
    loop.test_atomic();
    fmt::print("libibverbs is calibrated; send, write, read and atomic gave the right data\n");
    return 0;
}

}  // namespace softhca::cli
