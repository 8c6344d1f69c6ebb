#pragma once

#include <array>
#include <span>

#include "transport/frame_sink.hpp"
#include "transport/time.hpp"
#include "transport/wire/frame.hpp"

// The two directions of a link, as the engine sees them. Each is used by one thread at a time,
// except where it says otherwise.
namespace softhca::device {

/// Room for a frame of any size.
struct alignas(64) FrameBuffer : std::array<std::uint8_t, transport::max_frame_size> {};

/// An amount of traffic.
struct Volume {
    std::size_t frames = 0;
    std::size_t bytes = 0;

    void add(std::size_t frame_size) {
        ++frames;
        bytes += frame_size;
    }
};

/// Wakes a thread that sleeps until a link has frames to receive, or room to transmit. The defaults
/// are those of a link that has no doorbell.
class Doorbell {
public:
    virtual ~Doorbell() = default;

    /// Becomes readable when the doorbell rings or the other end closes. -1 if there is none.
    virtual int descriptor() const { return -1; }
    /// Reads what has made the descriptor readable. Returns false if the other end has closed.
    virtual bool consume() { return true; }
    /// Asks for the doorbell to be rung once. The caller must then fence and check the link again.
    /// Returns false if the link can only be polled. Any thread may call it.
    virtual bool arm() { return false; }
};

/// The sending end of a link.
class Transmitter : public transport::FrameSink, public Doorbell {
public:
    /// Sends the committed frames. Returns false if it must be called again soon.
    virtual bool flush() = 0;
    /// Whether a frame of any size would fit.
    virtual bool has_room() = 0;
    /// Whether each flush costs so much, as a system call does, that QPs should take longer turns.
    virtual bool prefers_long_turns() const { return false; }

    /// The position just after all frames sent so far. It only ever grows.
    virtual std::uint64_t position() const = 0;
    /// Whether the receiver is known not to have got that far yet.
    virtual bool is_unread(std::uint64_t /*position*/) { return false; }
    /// Wakes the receiver if it has stopped reading. Returns whether to call again later.
    virtual bool wake_if_stalled(transport::Time /*now*/) { return false; }
};

/// The receiving end of a link.
class Receiver : public Doorbell {
public:
    enum class Frames { none, some, unknown };

    /// A very cheap check for frames. Any thread may call it.
    virtual Frames peek() const = 0;
    /// Fetches a burst of frames, which stay valid until release().
    virtual std::size_t receive(std::span<transport::Bytes> frames) = 0;
    virtual void release() {}
    /// Saves the sender from ringing the doorbell while we poll. Any thread may call it.
    virtual void disarm() {}
    /// For a ring that has frames: the GUID of the adapter whose port they pass, or 0.
    virtual std::uint64_t port_guid() const { return 0; }
};

}  // namespace softhca::device
