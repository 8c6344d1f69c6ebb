// The checks on memory that outstanding work uses.
#pragma once

#include <span>

#include "verbs-provider/strict/tracker.hpp"

namespace softhca::provider::strict {

/// Records the buffers of a scatter-gather list, and reports any that is freed or unmapped. Bad
/// keys and ranges are left for the adapter to refuse.
void locate(WorkRequest& work, transport::Access access, const ibv_context& context,
            std::span<const ibv_sge> list) REQUIRES(tracker_mutex);
/// The same for a request that is about to be posted, whose buffers are watched from now on.
void watch(TrackedQp& qp, SendRequest& request, const ibv_send_wr& posted) REQUIRES(tracker_mutex);

/// The program is about to learn that the oldest `count` requests are done.
void release_oldest(TrackedQp& qp, std::size_t count) REQUIRES(tracker_mutex);
/// The program is about to hear from a peer, who may tell it that any request is done.
void release_all() REQUIRES(tracker_mutex);
/// Counts a receive's packets, so that the PSN shows whether RDMA writes have arrived as well.
void account_for_receive(TrackedQp& qp, const ibv_wc& completion) REQUIRES(tracker_mutex);
/// Call this before the program resets or destroys the QP, or puts it in error.
void release_before_teardown(TrackedQp& qp) REQUIRES(tracker_mutex);

/// Reports if the work has failed because its memory has gone.
void require_memory(const ibv_qp& qp, const WorkRequest& work, std::string_view kind);

}  // namespace softhca::provider::strict
