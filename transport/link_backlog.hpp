#pragma once

namespace softhca::transport {

/// What a link knows of one QP's frames that are late but not lost.
class LinkBacklog {
public:
    /// Whether the QP waits for room on the link.
    virtual bool is_waiting() const = 0;
    /// Marks the frames that the QP has sent so far, in place of those marked before.
    virtual void mark_sent_frames() = 0;
    /// Whether a living peer has yet to read the marked frames, or has an answer that waits for
    /// room.
    virtual bool delays_answer() = 0;

protected:
    ~LinkBacklog() = default;
};

}  // namespace softhca::transport
