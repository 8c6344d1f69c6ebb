// The checks on objects that the program does not free.
#pragma once

#include "verbs-provider/strict/tracker.hpp"

namespace softhca::provider::strict {

/// Reports an object whose destroy was refused and that is still there. Call this before the
/// context is closed.
void require_destroyed(const ibv_context& context) REQUIRES(tracker_mutex);

}  // namespace softhca::provider::strict
