#pragma once

#include <infiniband/verbs.h>

#include <atomic>

#include "os/spin_lock.hpp"
#include "transport/time.hpp"

namespace softhca::provider {

/// The public part of a CQ, and the completion that the ibv_wc_read_* calls describe.
struct ExtendedCq {
    ibv_cq_ex cq{};
    os::SpinLock polling;  ///< held from ibv_start_poll to ibv_end_poll
    ibv_wc current{};
    transport::Time current_time;
    std::atomic<bool> was_found_empty = false;  ///< by the latest poll; kept only under --chaos
};

/// What ibv_start_poll can be asked to provide.
inline constexpr std::uint64_t supported_completion_fields =
    std::uint64_t{IBV_WC_STANDARD_FLAGS} | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP |
    IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;

int start_poll(ibv_cq_ex* cq, ibv_poll_cq_attr* options);
int next_poll(ibv_cq_ex* cq);
void enable_extended_polling(ibv_cq_ex& cq);

}  // namespace softhca::provider
