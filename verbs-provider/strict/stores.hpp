// Decides whether a store into a buffer that the adapter was to fill is a finding.
#pragma once

#include "verbs-provider/strict/tracker.hpp"

namespace softhca::provider::strict {

/// For a read or an atomic that has succeeded.
void require_no_store(const TrackedQp& qp, const SendRequest& request);
/// For a receive that has got `length` bytes through `qp`.
void require_no_store(const TrackedQp& qp, const WorkRequest& receive, std::uint32_t length);

}  // namespace softhca::provider::strict
