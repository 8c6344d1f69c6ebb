#pragma once

#include <array>

#include "fabric/config/switches.hpp"

namespace softhca::fabric {

/// What the rules allow an adapter to do, and softhca does only under --chaos.
enum class Freedom {
    late_fetch,
    unordered_placement,
    unordered_reads,
    relaxed_ordering,
    read_passing,
    hca_atomics,
    receive_junk,
    overtaking,
    stalls,
    late_completions,
    late_established,
    early_message,
    poison,
    arming_race,
    spurious_events,
    short_polls,
};

/// Each says what the adapter does, and then what a program must do about it.
inline constexpr auto freedom_table = std::to_array<Switch>({
    {"late-fetch",
     "A send buffer is fetched some time after its post. "
     "Keep the buffer and the QP as they are until the request completes."},
    {"unordered-placement",
     "The cache lines of a message are placed in any order, over time. "
     "Wait for a completion, or for a flag that a later write sets."},
    {"unordered-reads",
     "A peer's read fetches its cache lines in any order, over time. "
     "Do not change what is being read, or use a checksum."},
    {"relaxed-ordering",
     "Writes to a region with IBV_ACCESS_RELAXED_ORDERING pass earlier ones. "
     "Wait for a completion, or keep your flag in an ordinary region."},
    {"read-passing",
     "Requests without IBV_SEND_FENCE take effect before an earlier read. "
     "Set that flag, or wait for the read."},
    {"hca-atomics",
     "Atomics are atomic only against the adapter, and not against the processor. "
     "Make all changes to the word through a QP."},
    {"receive-junk",
     "A receive buffer holds junk behind its message. "
     "Use byte_len, and post no more than the buffer has."},
    {"overtaking",
     "The requests of different QPs overtake each other. "
     "Use one QP, or wait for the first completion."},
    {"stalls",
     "Now and then a request takes very long, though within its retries. "
     "To give it up, move the QP to ERR and poll the completion."},
    {"late-completions",
     "A completion comes late, even after those of its QP's other queue. "
     "Take sends and receives in either order."},
    {"late-established",
     "RDMA_CM_EVENT_ESTABLISHED comes after the first message. "
     "Take the two in either order."},
    {"early-message",
     "The first message arrives before the call that connects has returned. "
     "Post receives, and set up all state, before that call."},
    {"poison",
     "The undefined fields of a failed completion hold poison. "
     "Use only wr_id, status, qp_num and vendor_err."},
    {"arming-race",
     "A completion comes just before the arming of its CQ, and raises no event. "
     "Poll again after arming."},
    {"spurious-events",
     "An armed CQ raises an event, with nothing to poll. "
     "Arm it again, and go on."},
    {"short-polls",
     "ibv_poll_cq returns fewer completions than there are. "
     "Poll until it returns 0."},
});
static_assert(freedom_table.size() == static_cast<std::size_t>(Freedom::short_polls) + 1);

using Freedoms = SwitchSet<Freedom, freedom_table>;

}  // namespace softhca::fabric
