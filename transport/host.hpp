#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "transport/memory.hpp"
#include "transport/receive_queue.hpp"
#include "transport/time.hpp"
#include "transport/work.hpp"

namespace softhca::transport {

/// How a responder reports a failure that no receive can carry.
enum class FailureEvent : std::uint8_t { none, invalid_request, access_violation };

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

/// Something that went wrong, and that the transport copes with.
enum class Incident : std::uint8_t {
    retransmission,  ///< of one packet
    ack_timeout,
    sequence_nak,
    rnr_nak,
    duplicate_request,
    request_out_of_sequence,
    wrong_qkey,
    dropped_request,  ///< an unreliable one that the QP refuses, and tells nobody of
    congestion_mark,
    notification_sent,
    notification_received,
};

/// What the transport of one QP needs from the adapter around it.
class Host {
public:
    virtual Memory& memory() = 0;

    /// For XRC: receives and keys are now those of this SRQ. Returns false if there is none such.
    virtual bool select_srq(std::uint32_t /*number*/) { return false; }
    virtual bool claim_receive(Receive& receive) = 0;
    /// Empty if the receives are not this QP's alone.
    virtual std::optional<std::uint32_t> free_receives() const = 0;

    virtual void complete(const Completion& completion) = 0;

    /// Only a congestion control asks. The rest learns the time from its ticks.
    virtual Time now() const { return at_once; }
    /// A message's data has all left, or all arrived, for the first time. That of a read or an
    /// atomic goes from the responder to the requester.
    virtual void count_sent(std::uint64_t /*bytes*/) {}
    virtual void count_received(std::uint64_t /*bytes*/) {}
    virtual void note(Incident /*incident*/) {}
    /// The QP is in error: hand it no more packets, and flush it once the current call returns.
    virtual void fail(const Failure& failure) = 0;

protected:
    ~Host() = default;
};

}  // namespace softhca::transport
