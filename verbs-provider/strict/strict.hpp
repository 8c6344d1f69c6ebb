// How --strict wraps the verbs of the driver.
#pragma once

#include "verbs-provider/strict/tracker.hpp"

namespace softhca::provider::strict {

/// The driver's own verbs, which the checks call. They are all null without --strict.
inline library::Driver unchecked;

/// Runs `action` on the locked tracker, at the C boundary.
template <typename Action>
auto with_tracker(Action action) noexcept {
    return at_c_boundary("softhca", "--strict", [&] {
        const os::LockGuard lock(tracker_mutex);
        return action(tracker());
    });
}

/// Puts the `wanted` checks in front of the driver's verbs.
void interpose(library::Driver& driver, fabric::StrictChecks chosen);

void wrap_data_path(library::Ops& ops);
void wrap_extended_posting(ibv_qp* qp);
void wrap_extended_polling(ibv_cq_ex& cq);
/// Polls an overrun CQ empty, to count what it held, since the program may never poll it.
void drain(ibv_cq* cq);

}  // namespace softhca::provider::strict
