#include <algorithm>
#include <array>

#include "os/capability.hpp"
#include "verbs-provider/verbs/objects.hpp"

namespace softhca::provider {
namespace {

/// Linux's core refuses these before any adapter is asked whether it has the type.
void check_qp_type(ibv_qp_type type) {
    constexpr std::array known{IBV_QPT_RC,         IBV_QPT_UC,       IBV_QPT_UD,
                               IBV_QPT_RAW_PACKET, IBV_QPT_XRC_SEND, IBV_QPT_XRC_RECV,
                               IBV_QPT_DRIVER};
    if (std::ranges::count(known, type) == 0)
        throw os::Error(EINVAL, "qp_type is ", type, ", which is no type of QP");
    if (type == IBV_QPT_RAW_PACKET && !os::has_capability(CAP_NET_RAW))
        throw os::ExpectedError(EPERM, "a raw-packet QP needs CAP_NET_RAW, and is not supported");
}

device::QueuePair::Shape shape_for(OpenDevice& device, const ibv_qp_init_attr_ex& wanted) {
    const auto has = [&](unsigned field) { return (wanted.comp_mask & field) != 0; };
    require_known(wanted.comp_mask,
                  IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD | IBV_QP_INIT_ATTR_CREATE_FLAGS |
                      IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                  "comp_mask", flag_names::qp_fields);
    check_qp_type(wanted.qp_type);
    if (has(IBV_QP_INIT_ATTR_CREATE_FLAGS))
        require_known(wanted.create_flags, 0, "create_flags", flag_names::qp_creation);
    if (has(IBV_QP_INIT_ATTR_SEND_OPS_FLAGS))
        check_send_operations(wanted.qp_type, wanted.send_ops_flags);
    return {.type = wanted.qp_type,
            .domain = has(IBV_QP_INIT_ATTR_PD) ? device.pds.core_of(wanted.pd) : nullptr,
            .send_cq = device.cqs.core_of(wanted.send_cq),
            .receive_cq = device.cqs.core_of(wanted.recv_cq),
            .srq = device.srqs.core_of(wanted.srq),
            .xrc_domain = has(IBV_QP_INIT_ATTR_XRCD) ? device.xrcds.core_of(wanted.xrcd) : nullptr,
            .capacity = wanted.cap,
            .signals_all = wanted.sq_sig_all != 0};
}

ibv_qp* create_qp_ex(ibv_context* context, ibv_qp_init_attr_ex* wanted) {
    return verb("ibv_create_qp", context, [&](OpenDevice& device) {
        Qp& pair = device.qps.create(device.core, shape_for(device, *wanted));
        const device::QueuePair::Shape& shape = pair.core.shape();
        wanted->cap = shape.capacity;
        *pair.face() = {.context = context,
                        .qp_context = wanted->qp_context,
                        .pd = shape.domain != nullptr ? wanted->pd : nullptr,
                        .send_cq = wanted->send_cq,
                        .recv_cq = wanted->recv_cq,
                        .srq = wanted->srq,
                        .handle = pair.handle(),
                        .qp_num = pair.core.number(),
                        .state = IBV_QPS_RESET,
                        .qp_type = wanted->qp_type,
                        .mutex = PTHREAD_MUTEX_INITIALIZER,
                        .cond = PTHREAD_COND_INITIALIZER};
        if ((wanted->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0)
            enable_extended_posting(pair);
        return pair.face();
    });
}

ibv_qp* create_qp(ibv_pd* pd, ibv_qp_init_attr* wanted) {
    ibv_qp_init_attr_ex extended{wanted->qp_context, wanted->send_cq,     wanted->recv_cq,
                                 wanted->srq,        wanted->cap,         wanted->qp_type,
                                 wanted->sq_sig_all, IBV_QP_INIT_ATTR_PD, pd};
    ibv_qp* qp = create_qp_ex(pd->context, &extended);
    wanted->cap = extended.cap;
    return qp;
}

int modify_qp(ibv_qp* qp, ibv_qp_attr* changes, int mask) {
    return verb("ibv_modify_qp", qp->context, [&](OpenDevice& device) {
        device.qps.require(Qp::of(qp)).core.modify(*changes, mask);
    });
}

int query_qp(ibv_qp* qp, ibv_qp_attr* attributes, int /*mask*/, ibv_qp_init_attr* creation) {
    return verb("ibv_query_qp", qp->context, [&](OpenDevice& device) {
        device::QueuePair& pair = device.qps.require(Qp::of(qp)).core;
        *attributes = pair.query();
        *creation = {qp->qp_context,
                     qp->send_cq,
                     qp->recv_cq,
                     qp->srq,
                     pair.shape().capacity,
                     qp->qp_type,
                     pair.shape().signals_all ? 1 : 0};
    });
}

int destroy_qp(ibv_qp* qp) {
    return verb("ibv_destroy_qp", qp->context, [&](OpenDevice& device) {
        Qp& pair = device.qps.require(Qp::of(qp));
        pair.core.require_detached();
        await_acknowledgements(*qp, qp->events_completed, pair.core.close());
        device.qps.destroy(pair);
    });
}

int post_send(ibv_qp* qp, ibv_send_wr* list, ibv_send_wr** bad) try {
    const os::SignalDeferral deferral;
    return Qp::of(qp).core.post_send(list, bad);
} catch (const std::exception&) {
    *bad = list;
    return report_failure(qp->context->device->name, "ibv_post_send");
}

int post_recv(ibv_qp* qp, ibv_recv_wr* list, ibv_recv_wr** bad) try {
    const os::SignalDeferral deferral;
    return Qp::of(qp).core.post_receive(list, bad);
} catch (const std::exception&) {
    *bad = list;
    return report_failure(qp->context->device->name, "ibv_post_recv");
}

}  // namespace

void add_queue_pair_verbs(library::Ops& ops) {
    ops.create_qp = create_qp;
    ops.create_qp_ex = create_qp_ex;
    ops.modify_qp = modify_qp;
    ops.query_qp = query_qp;
    ops.destroy_qp = destroy_qp;
    ops.post_send = post_send;
    ops.post_recv = post_recv;
}

}  // namespace softhca::provider
