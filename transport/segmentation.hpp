#pragma once

#include <cstdint>
#include <optional>

#include "transport/attributes.hpp"
#include "transport/emit.hpp"
#include "transport/host.hpp"
#include "transport/send_queue.hpp"

// How a request becomes packets, whatever the service.
namespace softhca::transport {

inline constexpr Failure unreadable_request{"the request's buffer may not be read",
                                            Status::local_protection_error};

inline constexpr Failure unsupported_request{"this type of QP has no such operation",
                                             Status::local_operation_error};

/// Appends part of the request's message. Returns false if its buffer may not be read.
inline bool append_payload(const SendEntry& entry, std::uint32_t offset, std::uint32_t size,
                           Memory& memory, FrameWriter& frame) {
    if (!entry.is_inline) return gather(memory, entry.ranges, offset, size, frame);
    frame.append({entry.inline_bytes + offset, size});
    return true;
}

/// Assigns PSNs to `entry`, or executes it if it is a bind or a local invalidate. Returns the
/// failure if the request is invalid.
std::optional<Failure> begin_request(SendEntry& entry, Psn first_psn, const Attributes& attributes,
                                     Memory& memory);

/// What a reliable sender decides about one packet.
struct Segment {
    std::uint32_t psns = 1;  ///< more only for a read: the responses that it asks for
    bool wants_ack = false;  ///< even if it does not end a message
};

/// Emits the packet of `entry` that has this PSN.
Emitted emit_request(FrameSink& sink, const SendEntry& entry, Psn psn, const Attributes& attributes,
                     Memory& memory, Segment segment = {});

/// The short form of emit_request(), for RC: a send, write or read that fits one packet and has no
/// extra header. `opcode` is that packet's.
Emitted emit_only_packet(FrameSink& sink, const SendEntry& entry, Opcode opcode, Psn psn,
                         const Attributes& attributes, Memory& memory);

}  // namespace softhca::transport
