// The checks that involve the other end of a connection.
#pragma once

#include "verbs-provider/strict/tracker.hpp"

namespace softhca::provider::strict {

/// Does nothing unless the peer is on this fabric and connected back to this QP.
void compare_with_peer(TrackedQp& qp);
/// Call this after a read or an atomic was added to the QP's requests.
void require_read_depth(const TrackedQp& qp);
/// Reports a request that uses an lkey of this process as its rkey.
void require_remote_key(const TrackedQp& qp, const ibv_send_wr& posted) REQUIRES(tracker_mutex);
/// Reports if the peer has refused the request's access because of a misuse.
void check_remote_access_error(const TrackedQp& qp, const SendRequest& request);

}  // namespace softhca::provider::strict
