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

inline constexpr auto freedom_table = std::to_array<Switch>({
    {"late-fetch", "A send buffer is fetched some time after its post."},
    {"unordered-placement", "The cache lines of a message are placed in any order, over time."},
    {"unordered-reads", "A peer's read fetches its cache lines in any order, over time."},
    {"relaxed-ordering", "Writes to a region with IBV_ACCESS_RELAXED_ORDERING pass earlier ones."},
    {"read-passing", "Requests without IBV_SEND_FENCE take effect before an earlier read."},
    {"hca-atomics", "Atomics are atomic only against the adapter, and not against the processor."},
    {"receive-junk", "A receive buffer holds junk behind its message."},
    {"overtaking", "The requests of different QPs overtake each other."},
    {"stalls", "Now and then a request takes very long, though within its retries."},
    {"late-completions", "A completion comes late, even after those of its QP's other queue."},
    {"late-established", "RDMA_CM_EVENT_ESTABLISHED comes after the first message."},
    {"early-message", "The first message arrives before the call that connects has returned."},
    {"poison", "The undefined fields of a failed completion hold poison."},
    {"arming-race", "A completion comes just before the arming of its CQ, and raises no event."},
    {"spurious-events", "An armed CQ raises an event, with nothing to poll."},
    {"short-polls", "ibv_poll_cq returns fewer completions than there are."},
});
static_assert(freedom_table.size() == static_cast<std::size_t>(Freedom::short_polls) + 1);

using Freedoms = SwitchSet<Freedom, freedom_table>;

}  // namespace softhca::fabric
