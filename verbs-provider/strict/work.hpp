// Follows work from its posting to its completion, and checks states and capacities on the way.
#pragma once

#include "verbs-provider/strict/tracker.hpp"

namespace softhca::provider::strict {

// Work is noted before it is posted, since the adapter may carry it out at once. What the adapter
// refuses, from `bad` on, is then taken back.
void note_requests(TrackedQp& qp, const ibv_send_wr* list, const Stack& stack)
    REQUIRES(tracker_mutex);
void take_back_requests(TrackedQp& qp, const ibv_send_wr* bad);
void note_receives(std::deque<WorkRequest>& queue, const ibv_context& context,
                   const ibv_recv_wr* list, const Stack& stack) REQUIRES(tracker_mutex);

/// Reports a send queue that is full of unsignalled requests. Call this when posting `wanted`
/// requests at once has failed with ENOMEM.
void require_signalled(const TrackedQp& qp, std::size_t wanted);
/// Reports a CQ that is too small for the signalled requests that have been posted.
void require_room(const TrackedCq& cq);

/// The completion arrived at `arrival`, and was taken by a poll that began at `polled`.
void note_completion(TrackedCq& cq, const ibv_wc& completion, transport::Time arrival,
                     transport::Time polled) REQUIRES(tracker_mutex);

/// Call this after ibv_modify_qp has succeeded.
void note_transition(TrackedQp& qp, const ibv_qp_attr& changes, int mask) REQUIRES(tracker_mutex);
void forget_work(TrackedQp& qp);

template <typename Wr>
std::size_t length_of(const Wr* list) {
    std::size_t length = 0;
    for (; list != nullptr; list = list->next) ++length;
    return length;
}

}  // namespace softhca::provider::strict
