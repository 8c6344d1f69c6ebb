// Follows work from its posting to its completion, and checks states and capacities on the way.
#pragma once

#include "verbs-provider/strict/tracker.hpp"

namespace softhca::provider::strict {

// Work is noted before it is posted, since the adapter may carry it out at once. What the adapter
// refuses, from `bad` on, is then taken back.
void note_requests(QpShadow& qp, const ibv_send_wr* list, const Stack& stack);
void take_back_requests(QpShadow& qp, const ibv_send_wr* bad);
void note_receives(std::deque<Work>& queue, const ibv_context& context, const ibv_recv_wr* list,
                   const Stack& stack);
void take_back_receives(std::deque<Work>& queue, const ibv_recv_wr* bad);

/// After ENOMEM, for `wanted` requests that have to fit at once.
void require_signalled(const QpShadow& qp, std::size_t wanted);
/// After requests have been posted.
void require_room(const CqShadow& cq);

/// It came at `arrival`, and was taken by a poll that began at `polled`.
void note_completion(CqShadow& cq, const ibv_wc& completion, transport::Time arrival,
                     transport::Time polled);

/// After ibv_modify_qp has succeeded.
void note_transition(QpShadow& qp, const ibv_qp_attr& changes, int mask);
void forget_work(QpShadow& qp);

template <typename Wr>
std::size_t length_of(const Wr* list) {
    std::size_t length = 0;
    for (; list != nullptr; list = list->next) ++length;
    return length;
}

}  // namespace softhca::provider::strict
