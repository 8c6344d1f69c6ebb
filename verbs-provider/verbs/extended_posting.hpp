#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <vector>

#include "os/spin_lock.hpp"
#include "verbs-provider/library/verbs_objects.hpp"

namespace softhca::provider {

/// Posts all of a list or none of it, as ibv_wr_complete does.
int post_whole(ibv_qp* qp, ibv_send_wr* list);

/// The requests that the ibv_wr_* calls have built, until ibv_wr_complete posts them as one list.
struct Batch {
    os::SpinLock building;  ///< held from ibv_wr_start to ibv_wr_complete or ibv_wr_abort
    std::vector<ibv_send_wr> requests;
    std::vector<ibv_sge> ranges;             ///< of all requests, in order
    std::vector<std::uint8_t> inline_bytes;  ///< of all requests, in order
    int error = 0;
    decltype(&post_whole) post = post_whole;  ///< replaced under --strict
};

/// The public part of a QP, and its batch.
struct ExtendedQp : library::VerbsQp {
    Batch batch;
};

/// Throws EOPNOTSUPP unless this type of QP has all the operations (ibv_qp_create_send_ops_flags).
void check_send_operations(ibv_qp_type type, std::uint64_t operations);
void enable_extended_posting(ExtendedQp& extended);

}  // namespace softhca::provider
