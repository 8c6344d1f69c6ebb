#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "transport/wire/frame.hpp"

namespace softhca::transport {

/// A sink keeps a little room that only acknowledgements may use, so that they pass queued data.
enum class Traffic { data, acknowledgement };

/// Where the transport builds its frames: the transmit side of a link.
class FrameSink {
public:
    /// Returns room for one frame, or null if the link is full. Unless commit() follows, the next
    /// call returns the same room.
    virtual std::uint8_t* reserve(std::size_t size, Traffic traffic) = 0;
    /// Queues the frame that was last reserved.
    virtual void commit() = 0;
    /// Whether to copy long payloads with ordinary or non-temporal stores. A sink that asks for
    /// non-temporal stores must issue a store fence before it publishes the frame.
    virtual Stores stores() const { return Stores::cached; }

    IcrcRule icrc_rule() const { return icrc_rule_; }

protected:
    ~FrameSink() = default;

    IcrcRule icrc_rule_ = IcrcRule::required;
};

/// Queues a frame that is already built. Returns false if there is no room.
inline bool copy_to(FrameSink& sink, Bytes frame, Traffic traffic = Traffic::data) {
    std::uint8_t* room = sink.reserve(frame.size(), traffic);
    if (room == nullptr) return false;
    std::copy_n(frame.data(), frame.size(), room);
    sink.commit();
    return true;
}

}  // namespace softhca::transport
