#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "transport/memory.hpp"
#include "transport/receive_queue.hpp"
#include "transport/time.hpp"
#include "transport/work.hpp"

namespace softhca::transport {

/// The asynchronous event that reports a responder's failure, if no receive completes with it.
enum class FailureEvent : std::uint8_t { none, invalid_request, access_violation };

/// Why a QP enters the error state.
struct Failure {
    std::string_view reason;          ///< with a {} for each of `values` that it uses
    Status status = Status::success;  ///< of the completion that reports it, if one does
    FailureEvent event = FailureEvent::none;
    bool spares_receives = false;  ///< only the send queue is in error
    std::array<std::uint64_t, 2> values{};

    constexpr Failure with(std::uint64_t first, std::uint64_t second = 0) const {
        Failure failure = *this;
        failure.values = {first, second};
        return failure;
    }
};

/// An event that the transport recovers from by itself, and reports only so that it is counted.
enum class Incident : std::uint8_t {
    retransmission,  ///< of one packet
    ack_timeout,
    sequence_nak,
    rnr_nak,
    duplicate_request,
    request_out_of_sequence,
    wrong_qkey,
    dropped_request,  ///< a UC request that the responder refuses silently
    congestion_mark,
    notification_sent,
    notification_received,
};

/// What the transport of one QP needs from the adapter around it.
class Host {
public:
    Host(const Host&) = delete;

    virtual Memory& memory() = 0;

    /// For XRC: makes later calls use the receives and the protection domain of this SRQ. Returns
    /// false if there is no such SRQ.
    virtual bool select_srq(std::uint32_t /*number*/) { return false; }
    /// Takes the oldest posted receive. Returns false if there is none.
    virtual bool claim_receive(Receive& receive) = 0;
    /// The number of posted receives, for the credits in an ACK. A QP with an SRQ has `uncounted`.
    virtual std::uint32_t free_receives() const = 0;
    static constexpr std::uint32_t uncounted = -1;

    virtual void complete(const Completion& completion) = 0;
    // The same for the plain successes, which a host may handle in fewer instructions.
    virtual void complete_send(std::uint64_t id, Operation operation, std::uint32_t length,
                               std::uint32_t sends_finished) {
        complete(Completion::of_send(id, operation, length, sends_finished));
    }
    virtual void complete_receive(std::uint64_t id, std::uint32_t length, bool solicited) {
        complete(Completion::of_receive(id, length, solicited));
    }

    /// Only congestion control calls this. The rest of the transport gets the time from tick().
    virtual Time now() const { return at_once; }
    /// Each is called once for a message, when all its data has left or arrived. The data of a read
    /// or an atomic counts as sent by the responder and received by the requester.
    void count_sent(std::uint64_t bytes) { *sent_payload_ += bytes; }
    void count_received(std::uint64_t bytes) { *received_payload_ += bytes; }
    virtual void note(Incident /*incident*/) {}
    /// Puts the QP in error. The host must hand the endpoint no more packets, and must flush it
    /// once the current call has returned.
    virtual void fail(const Failure& failure) = 0;

protected:
    Host() = default;
    ~Host() = default;

    void count_payload_in(std::uint64_t& sent, std::uint64_t& received) {
        sent_payload_ = &sent;
        received_payload_ = &received;
    }
    void count_payload_as(const Host& other) {
        count_payload_in(*other.sent_payload_, *other.received_payload_);
    }
    void stop_counting_payload() { count_payload_in(unread_count_, unread_count_); }

private:
    std::uint64_t* sent_payload_ = &unread_count_;
    std::uint64_t* received_payload_ = &unread_count_;
    std::uint64_t unread_count_ = 0;
};

}  // namespace softhca::transport
