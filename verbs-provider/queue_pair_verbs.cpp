#include "verbs-provider/objects.hpp"

namespace softhca::provider {
namespace {

device::CompletionQueue* core_of(OpenDevice& device, ibv_cq* cq) {
    return cq != nullptr ? &device.cqs.require(Cq::of(cq)).core : nullptr;
}

ibv_qp* create_qp(ibv_pd* pd, ibv_qp_init_attr* wanted) {
    return verb("ibv_create_qp", pd->context, [&](OpenDevice& device) {
        const device::QueuePair::Shape shape{wanted->qp_type, core_of(device, wanted->send_cq),
                                             core_of(device, wanted->recv_cq), wanted->cap,
                                             wanted->sq_sig_all != 0};
        Qp& pair = device.qps.create(device.pds.require(Pd::of(pd)).core, shape);
        wanted->cap = pair.core.shape().capacity;
        *pair.face() = {.context = pd->context,
                        .qp_context = wanted->qp_context,
                        .pd = pd,
                        .send_cq = wanted->send_cq,
                        .recv_cq = wanted->recv_cq,
                        .handle = pair.handle(),
                        .qp_num = pair.core.number(),
                        .state = IBV_QPS_RESET,
                        .qp_type = wanted->qp_type,
                        .mutex = PTHREAD_MUTEX_INITIALIZER,
                        .cond = PTHREAD_COND_INITIALIZER};
        return pair.face();
    });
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
    return Qp::of(qp).core.post_send(list, bad);
} catch (const std::exception&) {
    *bad = list;
    return report_failure(qp->context->device->name, "ibv_post_send");
}

int post_recv(ibv_qp* qp, ibv_recv_wr* list, ibv_recv_wr** bad) try {
    return Qp::of(qp).core.post_receive(list, bad);
} catch (const std::exception&) {
    *bad = list;
    return report_failure(qp->context->device->name, "ibv_post_recv");
}

}  // namespace

void add_queue_pair_verbs(library::Ops& ops) {
    ops.create_qp = create_qp;
    ops.modify_qp = modify_qp;
    ops.query_qp = query_qp;
    ops.destroy_qp = destroy_qp;
    ops.post_send = post_send;
    ops.post_recv = post_recv;
}

}  // namespace softhca::provider
