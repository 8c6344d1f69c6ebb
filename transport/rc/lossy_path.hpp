#pragma once

#include <cstdint>

#include "transport/attributes.hpp"
#include "transport/rc/congestion_window.hpp"
#include "transport/rc/outstanding_reads.hpp"
#include "transport/rc/path_probe.hpp"
#include "transport/rc/probe_timeout.hpp"
#include "transport/segmentation.hpp"
#include "transport/time.hpp"

namespace softhca::transport {

/// A requester's PSNs in flight: unacked <= next <= unsent. `next` falls behind `unsent` while the
/// requester retransmits.
struct Flight {
    Psn unacked;
    Psn next;
    Psn unsent;

    std::uint32_t size() const { return next.since(unacked); }
    bool is_resending() const { return next != unsent; }
};

/// What a requester knows of a path that drops frames: how much to send, and how long to wait.
class LossyPath {
public:
    explicit LossyPath(const Attributes& attributes) : attributes_(attributes) {}

    std::uint32_t window() const { return std::min(window_.size(), attributes_.window); }

    /// What the next packet of `entry` may cover, given that the window is not full. It has no PSNs
    /// if the packet must wait.
    Segment next_segment(const SendEntry& entry, const Flight& flight) const;

    /// `flight` is as it was before the packet.
    void note_sent(const SendEntry& entry, const Flight& flight, std::uint32_t psns);
    /// `flight` is as it is after the acknowledgement.
    void note_acknowledged(const Flight& flight, std::uint32_t psns);
    void note_loss() { window_.shrink(); }

    /// Whether the running timer is the probe time-out, whose retransmission uses up no retry.
    bool resends_early() const {
        return attributes_.retry_count > 0 && probe_timeout_.code() < attributes_.timeout;
    }
    /// The length of that timer: the probe time-out or the ACK time-out, with jitter.
    Duration retransmission_timeout() const;
    ProbeTimeout& probe_timeout() { return probe_timeout_; }
    PathProbe& probe() { return probe_; }

private:
    bool wants_ack(const Flight& flight) const;
    std::uint32_t stride() const;
    std::uint32_t psns_to_fetch(std::uint32_t rest, const Flight& flight) const;
    std::uint32_t psns_to_fetch_again(const Flight& flight) const;

    const Attributes& attributes_;
    CongestionWindow window_;
    ProbeTimeout probe_timeout_;
    PathProbe probe_;
    OutstandingReads reads_;
    std::uint32_t unrequested_ = 0;  ///< packets sent since the last that asked for an ACK
};

}  // namespace softhca::transport
