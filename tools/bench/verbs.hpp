#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>

// The part of a verbs program that every benchmark has.
namespace softhca::bench {

inline void require(bool holds, const char* what) {
    if (!holds) throw std::runtime_error(std::string("cannot ") + what);
}

template <typename T>
using Owned = std::unique_ptr<T, int (*)(T*)>;

template <typename T>
Owned<T> own(T* object, int (*destroy)(T*), const char* what) {
    require(object != nullptr, what);
    return {object, destroy};
}

inline constexpr int remote_access =
    IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

inline Owned<ibv_context> open_first_device() {
    const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list(ibv_get_device_list(nullptr),
                                                                    ibv_free_device_list);
    require(list && *list != nullptr, "find a device; is this running under `softhca run`?");
    return own(ibv_open_device(*list), ibv_close_device, "open the device");
}

inline Owned<ibv_mr> register_memory(ibv_pd* pd, void* start, std::size_t size) {
    return own(ibv_reg_mr(pd, start, size, IBV_ACCESS_LOCAL_WRITE | remote_access), ibv_dereg_mr,
               "register memory");
}

/// An RC QP, all of whose requests complete into `cq`.
inline Owned<ibv_qp> create_qp(ibv_pd* pd, ibv_cq* cq, std::uint32_t sends,
                               std::uint32_t receives) {
    ibv_qp_init_attr shape{.send_cq = cq,
                           .recv_cq = cq,
                           .cap = {sends, receives, 1, 1, 0},
                           .qp_type = IBV_QPT_RC,
                           .sq_sig_all = 1};
    return own(ibv_create_qp(pd, &shape), ibv_destroy_qp, "create a QP");
}

struct QpAddress {
    ibv_gid gid{};
    std::uint32_t number = 0;

    static QpAddress of(const ibv_qp& qp) {
        QpAddress address{.number = qp.qp_num};
        require(ibv_query_gid(qp.context, 1, 1, &address.gid) == 0, "read GID 1");
        return address;
    }
};

/// Walks an RC QP to RTS, by calls of `modify(attributes, mask)`.
template <typename Modify>
void walk_to_rts(const QpAddress& peer, ibv_mtu mtu, Modify modify) {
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

inline void connect_qp(ibv_qp* qp, const QpAddress& peer, ibv_mtu mtu) {
    walk_to_rts(peer, mtu, [qp](ibv_qp_attr& attributes, int mask) {
        require(ibv_modify_qp(qp, &attributes, mask) == 0, "connect a QP");
    });
}

}  // namespace softhca::bench
