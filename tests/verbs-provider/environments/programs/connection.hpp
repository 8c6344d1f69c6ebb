// One end of an RC connection, as a plain C program would make it. Any failure ends the program.
#pragma once

#include <dlfcn.h>
#include <infiniband/verbs.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>

#define REQUIRE(condition) require(static_cast<bool>(condition), #condition)

#ifdef LOADS_VERBS_LATE
inline void* verbs_library = nullptr;
#define VERB(name) (reinterpret_cast<decltype(&(name))>(dlsym(verbs_library, #name)))
#else
#define VERB(name) (name)
#endif

inline void require(bool holds, const char* condition) {
    if (holds) return;
    std::fprintf(stderr, "failed: %s\n", condition);
    std::_Exit(1);
}

constexpr std::uint32_t message_size = 10'000;
constexpr std::uint32_t inline_size = 64;

struct End {
    ibv_context* context;
    ibv_pd* pd;
    ibv_comp_channel* channel;
    ibv_cq* cq;
    ibv_qp* qp;
    std::uint8_t* buffer;  ///< never initialised, so only a transfer can define it
    ibv_mr* mr;
};

inline End open_end() {
    End end{};
    ibv_device** devices = VERB(ibv_get_device_list)(nullptr);
    REQUIRE(devices != nullptr && devices[0] != nullptr);
    end.context = VERB(ibv_open_device)(devices[0]);
    VERB(ibv_free_device_list)(devices);
    REQUIRE(end.context);
    end.pd = VERB(ibv_alloc_pd)(end.context);
    end.channel = VERB(ibv_create_comp_channel)(end.context);
    end.cq = VERB(ibv_create_cq)(end.context, 4, nullptr, end.channel, 0);
    REQUIRE(end.pd && end.channel && end.cq);

    ibv_qp_init_attr shape{.send_cq = end.cq,
                           .recv_cq = end.cq,
                           .cap = {2, 2, 1, 1, inline_size},
                           .qp_type = IBV_QPT_RC};
    end.qp = VERB(ibv_create_qp)(end.pd, &shape);
    end.buffer = static_cast<std::uint8_t*>(std::malloc(message_size));
    end.mr = VERB(ibv_reg_mr)(end.pd, end.buffer, message_size,
                              IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    REQUIRE(end.qp && end.mr);
    return end;
}

inline void close_end(const End& end) {
    REQUIRE(VERB(ibv_destroy_qp)(end.qp) == 0);
    REQUIRE(VERB(ibv_dereg_mr)(end.mr) == 0);
    REQUIRE(VERB(ibv_destroy_cq)(end.cq) == 0);
    REQUIRE(VERB(ibv_destroy_comp_channel)(end.channel) == 0);
    REQUIRE(VERB(ibv_dealloc_pd)(end.pd) == 0);
    REQUIRE(VERB(ibv_close_device)(end.context) == 0);
    std::free(end.buffer);
}

/// To a QP on the same adapter. A send is tried for 67 ms, and then `retries` times more.
inline void connect_end(const End& end, std::uint32_t peer, std::uint8_t retries = 7) {
    ibv_qp_attr to{.path_mtu = IBV_MTU_4096,
                   .dest_qp_num = peer,
                   .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
                   .ah_attr = {.grh = {.sgid_index = 1}, .is_global = 1, .port_num = 1},
                   .min_rnr_timer = 12,
                   .port_num = 1,
                   .timeout = 14,
                   .retry_cnt = retries,
                   .rnr_retry = 7};
    REQUIRE(VERB(ibv_query_gid)(end.context, 1, 1, &to.ah_attr.grh.dgid) == 0);
    const auto enter = [&](ibv_qp_state state, int mask) {
        to.qp_state = state;
        REQUIRE(VERB(ibv_modify_qp)(end.qp, &to, IBV_QP_STATE | mask) == 0);
    };
    enter(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    enter(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    enter(IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                           IBV_QP_MAX_QP_RD_ATOMIC);
}

inline ibv_sge whole_buffer(const End& end) {
    return {reinterpret_cast<std::uintptr_t>(end.buffer), message_size, end.mr->lkey};
}

inline void post_receive(const End& end) {
    ibv_sge entry = whole_buffer(end);
    ibv_recv_wr request{.sg_list = &entry, .num_sge = 1};
    ibv_recv_wr* bad = nullptr;
    REQUIRE(ibv_post_recv(end.qp, &request, &bad) == 0);
}

/// A send, or with a `target` an RDMA write that consumes a receive all the same.
inline void post_send(const End& end, const ibv_mr* target = nullptr) {
    ibv_sge entry = whole_buffer(end);
    ibv_send_wr request{
        .sg_list = &entry, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
    if (target != nullptr) {
        request.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
        request.wr.rdma = {reinterpret_cast<std::uintptr_t>(target->addr), target->rkey};
    }
    ibv_send_wr* bad = nullptr;
    REQUIRE(ibv_post_send(end.qp, &request, &bad) == 0);
}

/// Sleeping leaves the transfer to the provider's thread. Polling does it on the caller's.
inline void await_success(const End& end, bool sleeps) {
    ibv_wc completion;
    if (sleeps) REQUIRE(ibv_req_notify_cq(end.cq, 0) == 0);
    while (ibv_poll_cq(end.cq, 1, &completion) == 0) {
        if (!sleeps) continue;
        ibv_cq* cq = nullptr;
        void* context = nullptr;
        REQUIRE(VERB(ibv_get_cq_event)(end.channel, &cq, &context) == 0);
        VERB(ibv_ack_cq_events)(cq, 1);
        REQUIRE(ibv_req_notify_cq(cq, 0) == 0);
    }
    REQUIRE(completion.status == IBV_WC_SUCCESS);
}

inline std::uint8_t message_byte(unsigned number, unsigned index) {
    return static_cast<std::uint8_t>((number + index) % 251);
}

inline void write_message(const End& end, unsigned number) {
    for (unsigned i = 0; i < message_size; ++i) end.buffer[i] = message_byte(number, i);
}

inline void check_message(const End& end, unsigned number) {
    for (unsigned i = 0; i < message_size; ++i) REQUIRE(end.buffer[i] == message_byte(number, i));
}
