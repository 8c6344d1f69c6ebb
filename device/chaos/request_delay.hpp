#pragma once

#include "fabric/faults/chaos.hpp"
#include "transport/attributes.hpp"
#include "transport/send_queue.hpp"

namespace softhca::device {

/// For how long a QP lets others overtake it from now on. It is often zero.
transport::Duration overtaking_delay(fabric::ChaosChoices& choices, transport::Time now);

/// Decides how long a send queue waits before it starts new requests: late-fetch, overtaking and
/// stalls. A request that has not started has no time-out running, so the wait uses up no retry.
class RequestDelay {
public:
    RequestDelay(const transport::Attributes& attributes, const transport::SendQueue& queue,
                 fabric::ChaosChoices& choices)
        : attributes_(attributes), queue_(queue), choices_(choices) {}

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
    void wait_as_usual(const transport::SendEntry& request, transport::Time now);
    void stall(const transport::SendEntry& request, transport::Time now);

    const transport::Attributes& attributes_;
    const transport::SendQueue& queue_;
    fabric::ChaosChoices& choices_;
    std::uint32_t seen_ = queue_.end();
    transport::Time end_ = transport::never;
    transport::Time stall_end_ = transport::at_once;
    bool is_first_request_ = true;
};

}  // namespace softhca::device
