#pragma once

#include <optional>

#include "transport/attributes.hpp"
#include "transport/frame_sink.hpp"
#include "transport/host.hpp"
#include "transport/link_backlog.hpp"
#include "transport/send_queue.hpp"
#include "transport/send_status.hpp"
#include "transport/time.hpp"

namespace softhca::transport {

/// The transport of one QP. It does no I/O: it is handed packets, work and the time, and yields
/// frames, completions and its next deadline. After any call, transmit() may have more to do.
class Endpoint {
public:
    virtual ~Endpoint() = default;

    virtual void start_receiving(Psn expected) = 0;
    virtual void start_sending(Psn first) = 0;
    /// While paused, requests that have begun go on, and no other begins.
    virtual void pause_sending(bool is_paused) = 0;
    virtual bool is_drained() const = 0;
    virtual Psn expected_psn() const = 0;
    virtual Psn next_psn() const = 0;
    virtual SendStatus send_status() const { return {.unacked = next_psn()}; }

    /// The caller has checked that the frame is well formed, is of this QP's service, and comes
    /// from its peer.
    virtual void receive(const Frame& frame) = 0;
    /// How many out-of-order packets the endpoint is holding.
    virtual std::size_t early_packets() const { return 0; }

    /// False if transmit() would certainly do nothing.
    virtual bool wants_to_transmit() const = 0;
    /// For UD: the destination of the next datagram that transmit() will send.
    virtual const UdDestination* next_destination() const { return nullptr; }
    /// Returns false if the sink ran out of room, and true once all that can go now has gone.
    virtual bool transmit(FrameSink& sink) = 0;

    virtual Time next_tick() const { return never; }
    virtual void tick(Time /*now*/) {}
    /// Extends the time-out if the link delays the oldest request or its answer. Call it before
    /// each tick.
    virtual void extend_timeout_for(LinkBacklog& /*link*/) {}
    /// Whether a response or an acknowledgement lacks only room to be sent.
    virtual bool has_answer_to_send() const { return false; }

    /// Completes all unfinished work as flushed. An ACK or NAK that is already due is still sent.
    virtual void flush() = 0;
    /// The same for the send queue alone, which is then paused.
    virtual void flush_sends() = 0;

    /// The ACK with which to answer duplicates after the QP is destroyed. It is empty if the QP has
    /// received no message.
    virtual std::optional<Packet> last_acknowledgement() const { return std::nullopt; }
};

}  // namespace softhca::transport
