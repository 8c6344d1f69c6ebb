#pragma once

namespace softhca::transport {

/// Lets a requester ask its link whether its frames are only queued, so that it does not take a
/// slow peer for a lost packet.
class LinkBacklog {
public:
    /// Marks the frames that the QP has sent so far, in place of those marked before.
    virtual void mark_sent_frames() = 0;
    /// Whether the marked frames have yet to leave our port or to be read by a living peer, or the
    /// peer has an answer that waits for room.
    virtual bool delays_answer() = 0;

protected:
    ~LinkBacklog() = default;
};

}  // namespace softhca::transport
