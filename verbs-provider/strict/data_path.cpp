// Posting and polling under --strict. A post holds the tracker's mutex throughout, so that the
// tracker sees requests in the adapter's order. A poll may yield, so it takes the mutex only to
// record a completion.
#include "verbs-provider/strict/strict.hpp"
#include "verbs-provider/strict/work.hpp"

namespace softhca::provider::strict {
namespace {

/// `post` sets `*bad` to the first request that was refused. If `is_whole`, the list is posted
/// entirely or not at all.
template <typename Post>
int post_requests(ibv_qp* qp, ibv_send_wr* list, ibv_send_wr** bad, bool is_whole, Post post) {
    ibv_send_wr* refused = list;
    const int result = at_c_boundary(qp->context->device->name, "ibv_post_send", [&] {
        const Stack stack = current_stack();
        const os::LockGuard lock(tracker_mutex);
        TrackedQp* tracked = tracker().find(qp->qp_num);
        if (tracked == nullptr || tracked->send_cq == nullptr) return post(&refused);
        note_requests(*tracked, list, stack);
        const int error = post(&refused);
        if (error != 0) take_back_requests(*tracked, refused);
        if (error == ENOMEM) require_signalled(*tracked, is_whole ? length_of(list) : 1);
        require_room(*tracked->send_cq);
        return error;
    });
    if (result != 0 && bad != nullptr) *bad = refused;
    return result;
}

int checked_post_send(ibv_qp* qp, ibv_send_wr* list, ibv_send_wr** bad) {
    return post_requests(qp, list, bad, false, [&](ibv_send_wr** refused) {
        return unchecked.ops.post_send(qp, list, refused);
    });
}

int checked_post_whole(ibv_qp* qp, ibv_send_wr* list) {
    return post_requests(qp, list, nullptr, true,
                         [&](ibv_send_wr**) { return post_whole(qp, list); });
}

int checked_bind_mw(ibv_qp* qp, ibv_mw* mw, ibv_mw_bind* binding) {
    ibv_send_wr request{
        .wr_id = binding->wr_id, .opcode = IBV_WR_BIND_MW, .send_flags = binding->send_flags};
    return post_requests(qp, &request, nullptr, true,
                         [&](ibv_send_wr**) { return unchecked.ops.bind_mw(qp, mw, binding); });
}

/// `find` returns the queue's tracked receives, or null.
template <typename Queue, typename Find>
int post_receives(Queue* queue, ibv_recv_wr* list, ibv_recv_wr** bad,
                  int (*post)(Queue*, ibv_recv_wr*, ibv_recv_wr**), Find find) {
    ibv_recv_wr* refused = list;
    const int result = at_c_boundary(queue->context->device->name, "ibv_post_recv", [&] {
        const Stack stack = current_stack();
        const os::LockGuard lock(tracker_mutex);
        std::deque<WorkRequest>* receives = find(tracker());
        if (receives == nullptr) return post(queue, list, &refused);
        note_receives(*receives, *queue->context, list, stack);
        const int error = post(queue, list, &refused);
        if (error != 0) receives->resize(receives->size() - length_of(refused));
        return error;
    });
    if (result != 0) *bad = refused;
    return result;
}

int checked_post_recv(ibv_qp* qp, ibv_recv_wr* list, ibv_recv_wr** bad) {
    return post_receives(
        qp, list, bad, unchecked.ops.post_recv, [&](Tracker& all) -> std::deque<WorkRequest>* {
            TrackedQp* tracked = all.find(qp->qp_num);
            if (tracked == nullptr) return nullptr;
            if (tracked->settings.qp_state == IBV_QPS_RESET) {
                Finding(Check::qp_state, *qp,
                        "a receive is posted in the state RESET; bring the QP to INIT first")
                    .report();
            }
            return &tracked->receives;
        });
}

int checked_post_srq_recv(ibv_srq* srq, ibv_recv_wr* list, ibv_recv_wr** bad) {
    return post_receives(srq, list, bad, unchecked.ops.post_srq_recv,
                         [&](Tracker& all) { return &all.srqs[srq]; });
}

void note_polled(ibv_cq* cq, const ibv_wc& completion, transport::Time arrival,
                 transport::Time polled) {
    with_tracker([&](Tracker& all) REQUIRES(tracker_mutex) {
        note_completion(all.cqs.at(cq), completion, arrival, polled);
    });
}

/// Completions are taken one at a time, since only that gives the time of each.
bool poll_noting(ibv_cq* cq, ibv_wc& completion) {
    const transport::Time polled = transport::Time::clock::now();
    transport::Time arrival;
    if (!Cq::of(cq).impl.poll_one(completion, arrival)) return false;
    note_polled(cq, completion, arrival, polled);
    return true;
}

int checked_poll_cq(ibv_cq* cq, int count, ibv_wc* completions) {
    if (count <= 0) return unchecked.ops.poll_cq(cq, count, completions);
    const os::SignalDeferral deferral;
    int taken = 0;
    try {
        Cq::of(cq).impl.check_poll();
        while (taken < count && poll_noting(cq, completions[taken])) ++taken;
    } catch (const std::exception&) {
        if (taken == 0) return -report_failure(cq->context->device->name, "ibv_poll_cq");
    }
    return taken;
}

template <auto step, typename... Options>
int checked_step(ibv_cq_ex* cq, Options... options) {
    const transport::Time polled = transport::Time::clock::now();
    const int error = step(cq, options...);
    Cq& queue = Cq::of(ibv_cq_ex_to_cq(cq));
    if (error == 0) note_polled(queue.ibv(), queue.current, queue.current_time, polled);
    return error;
}

}  // namespace

void wrap_data_path(library::Ops& ops) {
    ops.post_send = checked_post_send;
    ops.bind_mw = checked_bind_mw;
    ops.post_recv = checked_post_recv;
    ops.post_srq_recv = checked_post_srq_recv;
    ops.poll_cq = checked_poll_cq;
}

void wrap_extended_posting(ibv_qp* qp) {
    Qp::of(qp).batch.post = checked_post_whole;
}

void wrap_extended_polling(ibv_cq_ex& cq) {
    cq.start_poll = checked_step<start_poll, ibv_poll_cq_attr*>;
    cq.next_poll = checked_step<next_poll>;
}

void drain(ibv_cq* cq) {
    at_c_boundary(cq->context->device->name, "--strict", [&] {
        for (ibv_wc completion{}; poll_noting(cq, completion);) continue;
    });
}

}  // namespace softhca::provider::strict
