#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "transport/memory.hpp"
#include "transport/receive_queue.hpp"
#include "transport/work.hpp"

namespace softhca::transport {

/// How a responder reports a failure that no receive can carry.
enum class FailureEvent : std::uint8_t { none, invalid_request, access_violation };

struct Failure {
    std::string_view reason;
    Status status = Status::success;  ///< of the completion that reports it, if one does
    FailureEvent event = FailureEvent::none;
    bool spares_receives = false;  ///< only the send queue is in error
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

    /// The QP is in error: hand it no more packets, and flush it once the current call returns.
    virtual void fail(const Failure& failure) = 0;

protected:
    ~Host() = default;
};

}  // namespace softhca::transport
