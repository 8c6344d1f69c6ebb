#pragma once

#include "fabric/faults/chaos.hpp"
#include "transport/attributes.hpp"
#include "transport/send_queue.hpp"

namespace softhca::device {

/// Decides how long a send queue waits before it starts new requests: late-fetch, overtaking and
/// stalls. A request that has not started has no time-out running, so the wait uses up no retry.
class RequestDelay {
public:
    RequestDelay(const transport::Attributes& attributes, const transport::SendQueue& queue,
                 fabric::ChaosChoices& choices);

    bool has_new_requests() const { return seen_ != queue_.end(); }
    /// Returns whether the queue must start them now, to fetch a buffer without late-fetch.
    bool note_new_requests(transport::Time now);

    bool is_waiting() const { return end_ != transport::never; }
    /// When the wait ends, or never if there is none.
    transport::Time end() const { return end_; }
    /// Ends the wait, and lets all requests that have been posted start.
    void cancel();
    /// No request completes before this. So a request stalls even if it had to start at once.
    transport::Time stall_end() const { return stall_end_; }

private:
    transport::Duration usual_delay(const transport::SendEntry& request);
    /// Zero for most requests.
    transport::Duration stall();

    const transport::Attributes& attributes_;
    const transport::SendQueue& queue_;
    fabric::ChaosChoices& choices_;
    std::uint32_t seen_ = queue_.end();
    transport::Time end_ = transport::never;
    transport::Time stall_end_ = transport::at_once;
    std::uint32_t stall_interval_;        ///< the most requests from one stall to the next
    std::uint32_t requests_until_stall_;  ///< counting the one that stalls
};

}  // namespace softhca::device
