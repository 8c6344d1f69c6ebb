// The self-test's verbs program. It loads libibverbs late, so that the command runs without it.

#include <dlfcn.h>
#include <fmt/format.h>
#include <infiniband/verbs.h>

#include <array>
#include <chrono>
#include <cstring>
#include <memory>
#include <numeric>

#include "os/error.hpp"
#include "tools/cli/doctor/self_test.hpp"

namespace softhca::cli {
namespace {

void* verbs_symbol(const char* name) {
    static void* const library = dlopen("libibverbs.so.1", RTLD_NOW);
    void* const symbol = library != nullptr ? dlsym(library, name) : nullptr;
    if (symbol == nullptr) throw os::Error(ENOENT, "cannot load ", name, " from libibverbs");
    return symbol;
}

#define VERB(name) reinterpret_cast<decltype(&(name))>(verbs_symbol(#name))

template <typename Object>
using Owned = std::unique_ptr<Object, int (*)(Object*)>;

template <typename Object>
Owned<Object> own(Object* object, int (*destroy)(Object*), const char* what) {
    os::check(object != nullptr ? 0 : -1, "cannot ", what);
    return {object, destroy};
}

void expect_success(int error, const char* what) {
    if (error != 0) throw os::Error(error, "cannot ", what, ": ", std::strerror(error));
}

Owned<ibv_context> open_first_device() {
    const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list(
        VERB(ibv_get_device_list)(nullptr), VERB(ibv_free_device_list));
    if (!list || *list == nullptr) throw os::Error(ENODEV, "libibverbs lists no device");
    return own(VERB(ibv_open_device)(*list), VERB(ibv_close_device), "open the device");
}

/// Two RC QPs that are connected to each other.
class LoopBack {
public:
    using Buffer = std::array<std::uint64_t, 1000>;  // several packets

    LoopBack() {
        connect(*requester_, *responder_);
        connect(*responder_, *requester_);
    }

    void test_transfer(ibv_wr_opcode opcode, const char* name) {
        std::iota(near().begin(), near().end(), 1);
        std::iota(far().begin(), far().end(), near().size() + 1);
        const Buffer source = opcode == IBV_WR_RDMA_READ ? far() : near();
        if (opcode == IBV_WR_SEND) post_receive();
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
    static constexpr int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                  IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

    Buffer& near() { return memory_[0]; }
    Buffer& far() { return memory_[1]; }
    ibv_sge entry(const Buffer& buffer, std::uint32_t size = sizeof(Buffer)) const {
        return {reinterpret_cast<std::uintptr_t>(buffer.data()), size, region_->lkey};
    }

    Owned<ibv_qp> create_qp() const {
        ibv_qp_init_attr shape{.send_cq = cq_.get(),
                               .recv_cq = cq_.get(),
                               .cap = {1, 1, 1, 1, 0},
                               .qp_type = IBV_QPT_RC,
                               .sq_sig_all = 1};
        return own(VERB(ibv_create_qp)(pd_.get(), &shape), VERB(ibv_destroy_qp), "create a QP");
    }

    static void connect(ibv_qp& qp, const ibv_qp& peer) {
        ibv_qp_attr to{
            .path_mtu = IBV_MTU_1024,
            .dest_qp_num = peer.qp_num,
            .qp_access_flags = access,
            .ah_attr = {.grh = {.sgid_index = 1, .hop_limit = 1}, .is_global = 1, .port_num = 1},
            .max_rd_atomic = 1,
            .max_dest_rd_atomic = 1,
            .port_num = 1,
            .timeout = 18,
            .retry_cnt = 7};
        os::check(VERB(ibv_query_gid)(qp.context, 1, 1, &to.ah_attr.grh.dgid), "cannot read GID 1");
        const auto enter = [&](ibv_qp_state state, int mask) {
            to.qp_state = state;
            expect_success(VERB(ibv_modify_qp)(&qp, &to, IBV_QP_STATE | mask), "connect a QP");
        };
        enter(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
        enter(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                               IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
        enter(IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                               IBV_QP_MAX_QP_RD_ATOMIC);
    }

    void post_receive() {
        ibv_sge room = entry(far());
        ibv_recv_wr request{.sg_list = &room, .num_sge = 1};
        ibv_recv_wr* refused = nullptr;
        expect_success(ibv_post_recv(responder_.get(), &request, &refused), "post a receive");
    }

    void perform(ibv_send_wr request, ibv_sge local, const char* name) {
        request.sg_list = &local;
        request.num_sge = 1;
        ibv_send_wr* refused = nullptr;
        expect_success(ibv_post_send(requester_.get(), &request, &refused), "post a request");
        await_completion(name);
    }

    void await_completion(const char* name) {
        const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(10);
        ibv_wc completion{.status = IBV_WC_GENERAL_ERR};
        while (ibv_poll_cq(cq_.get(), 1, &completion) == 0) {
            if (std::chrono::steady_clock::now() > deadline) {
                throw os::Error(ETIMEDOUT, name, " did not complete");
            }
        }
        if (completion.status == IBV_WC_SUCCESS) return;
        throw os::Error(EIO, name, " failed: ", VERB(ibv_wc_status_str)(completion.status));
    }

    std::array<Buffer, 2> memory_{};
    Owned<ibv_context> context_ = open_first_device();
    Owned<ibv_pd> pd_ = own(VERB(ibv_alloc_pd)(context_.get()), VERB(ibv_dealloc_pd), "get a PD");
    Owned<ibv_mr> region_ = own(VERB(ibv_reg_mr)(pd_.get(), &memory_, sizeof memory_, access),
                                VERB(ibv_dereg_mr), "register memory");
    Owned<ibv_cq> cq_ = own(VERB(ibv_create_cq)(context_.get(), 4, nullptr, nullptr, 0),
                            VERB(ibv_destroy_cq), "create a CQ");
    Owned<ibv_qp> requester_ = create_qp();
    Owned<ibv_qp> responder_ = create_qp();
};

#undef VERB

}  // namespace

int test_device() {
    LoopBack loop;
    loop.test_transfer(IBV_WR_SEND, "a send");
    loop.test_transfer(IBV_WR_RDMA_WRITE, "a write");
    loop.test_transfer(IBV_WR_RDMA_READ, "a read");
    loop.test_atomic();
    fmt::print("libibverbs is calibrated; send, write, read and atomic gave the right data\n");
    return 0;
}

}  // namespace softhca::cli
