// The checks on memory that outstanding work uses.
#pragma once

#include <span>

#include "verbs-provider/strict/tracker.hpp"

namespace softhca::provider::strict {

/// Finds the memory of a list, which must be mapped. Bad keys and ranges are left to the adapter.
void locate(Work& work, const ibv_context& context, std::span<const ibv_sge> list);
/// The same for a request that is about to be posted, whose buffers are watched from now on.
void watch(QpShadow& qp, Request& request, const ibv_send_wr& posted);

/// The program is about to learn that the oldest `count` requests are done.
void release_oldest(QpShadow& qp, std::size_t count);
/// The program is about to hear from a peer, who may tell it that any request is done.
void release_all();
/// Tells the frames of a receive from those of writes.
void account_for_receive(QpShadow& qp, const ibv_wc& completion);
/// Before the program resets or destroys the QP, or puts it in error.
void release_at_end(QpShadow& qp);

/// Reports if the work has failed because its memory has gone.
void require_memory(const ibv_qp& qp, const Work& work, std::string_view kind);

}  // namespace softhca::provider::strict
