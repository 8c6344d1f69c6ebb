#pragma once

#include <array>

#include "fabric/config/switches.hpp"

namespace softhca::fabric {

/// What --strict looks for.
enum class StrictCheck {
    send_buffer,
    receive_buffer,
    freed_memory,
    deregistered_memory,
    unmapped_memory,
    unsignalled,
    cq_size,
    qp_state,
    lkey_as_rkey,
    path_mtu,
    psn,
    read_depth,
    unacknowledged_event,
    refused_destroy,
    leaks,
};

inline constexpr auto strict_check_table = std::to_array<Switch>({
    {"send-buffer", "A send buffer is changed while its request is outstanding."},
    {"receive-buffer", "The program stores into the buffer of an outstanding receive or read."},
    {"freed-memory", "A request, a receive or a peer uses a heap block that was freed."},
    {"deregistered-memory", "Memory is deregistered while a request or a receive uses it."},
    {"unmapped-memory", "A request, a receive or a peer uses memory that was unmapped."},
    {"unsignalled", "Unsignalled requests fill a send queue."},
    {"cq-size", "A CQ is too small for the completions that can be in it."},
    {"qp-state", "A send is posted before RTS, or a receive before INIT."},
    {"lkey-as-rkey", "An lkey is used as an rkey."},
    {"path-mtu", "The two ends of a connection differ in path_mtu."},
    {"psn", "One end's sq_psn is not the other's rq_psn."},
    {"read-depth", "More reads and atomics can be in flight than the peer accepts."},
    {"unacknowledged-event", "A destroy waits for an event that was read but not acknowledged."},
    {"refused-destroy", "A destroy is refused with EBUSY, and the object is never destroyed."},
    {"leaks", "Objects remain at exit. This is only a warning."},
});
static_assert(strict_check_table.size() == static_cast<std::size_t>(StrictCheck::leaks) + 1);

using StrictChecks = SwitchSet<StrictCheck, strict_check_table>;

}  // namespace softhca::fabric
