#pragma once

#include <dlfcn.h>
#include <infiniband/verbs.h>

#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>

#include "os/error.hpp"

/// The function `name` of libibverbs, which is loaded on first use. A program that calls verbs only
/// in this way, or through their inline functions, also starts on a machine that lacks the library.
#define LAZY_VERB(name)                                                        \
    [] {                                                                       \
        static void* const found = softhca::common::find_in_libibverbs(#name); \
        return reinterpret_cast<decltype(&(name))>(found);                     \
    }()

// The verbs calls that the benchmarks and the doctor's self-test share. Each throws if it fails.
namespace softhca::common {

inline void* find_in_libibverbs(const char* name) {
    void* const library = dlopen("libibverbs.so.1", RTLD_NOW);
    void* const symbol = library != nullptr ? dlsym(library, name) : nullptr;
    if (symbol != nullptr) return symbol;
    throw os::Error(ENOENT, "cannot load ", name, " from libibverbs: ", dlerror());
}

inline void require(bool holds, const char* what) {
    if (!holds) throw std::runtime_error(std::string("cannot ") + what);
}

/// For the verbs that return an errno.
inline void check_verb(int error, const char* what) {
    if (error != 0) throw os::Error(error, "cannot ", what, ": ", std::strerror(error));
}

template <typename T>
using Owned = std::unique_ptr<T, int (*)(T*)>;

template <typename T>
Owned<T> own(T* object, int (*destroy)(T*), const char* what) {
    os::check(object != nullptr ? 0 : -1, "cannot ", what);
    return {object, destroy};
}

inline constexpr int remote_access =
    IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

inline std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list_devices(int* count = nullptr) {
    return {LAZY_VERB(ibv_get_device_list)(count), LAZY_VERB(ibv_free_device_list)};
}

inline Owned<ibv_context> open_first_device(const char* hint = "; use `softhca run`") {
    const auto list = list_devices();
    if (!list || *list == nullptr) throw os::Error(ENODEV, "libibverbs lists no device", hint);
    return own(LAZY_VERB(ibv_open_device)(*list), LAZY_VERB(ibv_close_device), "open the device");
}

inline Owned<ibv_pd> allocate_pd(ibv_context* context) {
    return own(LAZY_VERB(ibv_alloc_pd)(context), LAZY_VERB(ibv_dealloc_pd), "allocate a PD");
}

inline Owned<ibv_mr> register_memory(ibv_pd* pd, void* start, std::size_t size) {
    return own(LAZY_VERB(ibv_reg_mr)(pd, start, size, IBV_ACCESS_LOCAL_WRITE | remote_access),
               LAZY_VERB(ibv_dereg_mr), "register memory");
}

inline Owned<ibv_cq> create_cq(ibv_context* context, int size,
                               ibv_comp_channel* channel = nullptr) {
    return own(LAZY_VERB(ibv_create_cq)(context, size, nullptr, channel, 0),
               LAZY_VERB(ibv_destroy_cq), "create a CQ");
}

/// Creates an RC QP, all of whose requests complete into `cq`.
inline Owned<ibv_qp> create_qp(ibv_pd* pd, ibv_cq* cq, std::uint32_t sends,
                               std::uint32_t receives) {
    ibv_qp_init_attr init_attr{.send_cq = cq,
                               .recv_cq = cq,
                               .cap = {sends, receives, 1, 1, 0},
                               .qp_type = IBV_QPT_RC,
                               .sq_sig_all = 1};
    return own(LAZY_VERB(ibv_create_qp)(pd, &init_attr), LAZY_VERB(ibv_destroy_qp), "create a QP");
}

struct QpAddress {
    ibv_gid gid{};
    std::uint32_t number = 0;

    static QpAddress of(const ibv_qp& qp) {
        QpAddress address{.number = qp.qp_num};
        os::check(LAZY_VERB(ibv_query_gid)(qp.context, 1, 1, &address.gid), "cannot read GID 1");
        return address;
    }
};

/// Takes an RC QP through INIT and RTR to RTS, by calling `modify(attributes, mask)`.
void modify_to_rts(const QpAddress& peer, ibv_mtu mtu, auto modify) {
    constexpr std::uint8_t reads_in_flight = 16;
    ibv_qp_attr to{.path_mtu = mtu,
                   .dest_qp_num = peer.number,
                   .qp_access_flags = remote_access,
                   .ah_attr = {.grh = {.dgid = peer.gid, .sgid_index = 1, .hop_limit = 64},
                               .is_global = 1,
                               .port_num = 1},
                   .max_rd_atomic = reads_in_flight,
                   .max_dest_rd_atomic = reads_in_flight,
                   .min_rnr_timer = 12,
                   .port_num = 1,
                   .timeout = 14,
                   .retry_cnt = 7,
                   .rnr_retry = 7};
    const auto enter = [&](ibv_qp_state state, int mask) {
        to.qp_state = state;
        modify(to, IBV_QP_STATE | mask);
    };
    enter(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    enter(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    enter(IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                           IBV_QP_MAX_QP_RD_ATOMIC);
}

/// The ACK time-out is 4.096 µs * 2^`timeout`.
inline void connect_qp(ibv_qp* qp, const QpAddress& peer, ibv_mtu mtu, std::uint8_t timeout = 14) {
    modify_to_rts(peer, mtu, [=](ibv_qp_attr attributes, int mask) {
        attributes.timeout = timeout;
        check_verb(LAZY_VERB(ibv_modify_qp)(qp, &attributes, mask), "connect a QP");
    });
}

inline void post_send(ibv_qp* qp, ibv_send_wr& request) {
    ibv_send_wr* bad = nullptr;
    check_verb(ibv_post_send(qp, &request, &bad), "post a request");
}

inline void post_receive(ibv_qp* qp, ibv_sge buffer, std::uint64_t id = 0) {
    ibv_recv_wr request{.wr_id = id, .sg_list = &buffer, .num_sge = 1};
    ibv_recv_wr* bad = nullptr;
    check_verb(ibv_post_recv(qp, &request, &bad), "post a receive");
}

/// Polls once, and returns the part of `buffer` that holds completions. If one of them is an error,
/// it throws a message that starts with `subject`.
inline std::span<ibv_wc> poll_cq(ibv_cq* cq, std::span<ibv_wc> buffer,
                                 const char* subject = "a request") {
    const int count = ibv_poll_cq(cq, static_cast<int>(buffer.size()), buffer.data());
    require(count >= 0, "poll the CQ");
    for (const ibv_wc& completion : buffer.first(count)) {
        if (completion.status == IBV_WC_SUCCESS) continue;
        throw os::Error(EIO, subject, " failed: ", LAZY_VERB(ibv_wc_status_str)(completion.status));
    }
    return buffer.first(count);
}

}  // namespace softhca::common
