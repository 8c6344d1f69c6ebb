#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "transport/frame_sink.hpp"
#include "transport/time.hpp"
#include "transport/wire/bytes.hpp"

// The two directions of a link, as the engine sees them. Each is used by one thread at a time,
// except where it says otherwise.
namespace softhca::device {

/// Something to sleep on.
class Doorbell {
public:
    virtual ~Doorbell() = default;

    /// Becomes readable when the bell rings or the other end goes; -1 if there is no bell.
    virtual int descriptor() const = 0;
    /// Takes the ring off the descriptor. Returns false if the other end has gone for good.
    virtual bool answer() = 0;
    /// Asks for one ring, when there are frames to receive or room to transmit. The caller must
    /// then fence and look again. Returns false if the link can only be polled. Any thread may call
    /// it.
    virtual bool arm() = 0;
};

class Transmitter : public transport::FrameSink, public Doorbell {
public:
    /// Sends the committed frames. Returns false if it must be called again soon.
    virtual bool flush() = 0;
    /// Whether a frame of any size would fit.
    virtual bool has_room() = 0;

    /// A mark behind all frames sent so far.
    virtual std::uint64_t position() const = 0;
    /// Whether the receiver is known not to have got that far yet.
    virtual bool is_unread(std::uint64_t /*position*/) { return false; }
    /// Wakes a receiver that leaves frames lying. Returns whether to call again later.
    virtual bool nudge(transport::Time /*now*/) { return false; }
};

class Receiver : public Doorbell {
public:
    enum class Frames { none, some, unknown };

    /// A look that costs next to nothing. Any thread may take it.
    virtual Frames peek() const = 0;
    /// Fetches a burst of frames, which stay valid until release().
    virtual std::size_t receive(std::span<transport::Bytes> frames) = 0;
    virtual void release() = 0;
    /// Spares the sender the ringing while we poll. Any thread may call it.
    virtual void disarm() {}
    /// For a ring that has frames: the GUID of the adapter whose port they pass, or 0.
    virtual std::uint64_t port_guid() const { return 0; }
};

}  // namespace softhca::device
