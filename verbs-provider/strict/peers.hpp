// The checks that involve the other end of a connection.
#pragma once

#include "verbs-provider/strict/tracker.hpp"

namespace softhca::provider::strict {

/// Does nothing unless the peer is on this fabric and connected back to this QP.
void compare_with_peer(QpShadow& qp);
/// After a read or an atomic has joined the QP's requests.
void require_read_depth(const QpShadow& qp);
/// Before a request is posted.
void require_remote_key(const QpShadow& qp, const ibv_send_wr& posted);
/// Reports if the peer has refused the request's access because of a misuse.
void judge_remote_access(const QpShadow& qp, const Request& request);

}  // namespace softhca::provider::strict
