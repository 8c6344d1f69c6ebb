#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "fabric/faults/rule.hpp"
#include "transport/wire/frame.hpp"

namespace softhca::fabric {

/// What the faults do to one frame. By default, nothing.
struct FaultActions {
    std::vector<const Rule*> rules;  ///< the rules that have fired
    bool has_overflowed = false;     ///< the queue of a rate fault was full
    bool is_marked = false;          ///< a rate fault has set ECN's "congestion experienced"
    bool is_delayed = false;         ///< by a delay, reorder or rate fault of its own
    /// When the frame goes on. If it is not delayed, when the last delayed frame before it does.
    transport::Time due = transport::at_once;
    /// When the frame has passed a rate fault that has no queue, and so makes the sender wait.
    std::optional<transport::Time> holds_sender_until;

    bool has(Fault::Kind kind) const;
    bool is_dropped() const {
        return has(Fault::Kind::drop) || has(Fault::Kind::partition) || has_overflowed;
    }
    unsigned copies() const { return has(Fault::Kind::duplicate) ? 2 : 1; }
    /// Whether the frame counts as hit by a fault. Merely passing a rate fault does not count.
    bool is_hit() const;
    /// The frame's comment in a capture. Empty unless is_hit().
    std::string comment() const;
};

/// Applies fault rules to the frames of one QP, be it a program's QP or the daemon's QP 1. The
/// caller then hands each frame to a DelayLine.
///
/// Runs with the same seed hit the same frames, although timing changes how many acknowledgements
/// and retransmissions there are, and QP numbers and first PSNs are random. For that, a random draw
/// depends on the QP's index in its process, and on the frame's distance from the first PSN.
/// Retransmissions never count towards an Nth frame, and acknowledgements count only for a fault
/// that names them.
class FaultInjector {
public:
    explicit FaultInjector(const FaultTarget& qp) : qp_(qp) {}

    const FaultTarget& target() const { return qp_; }
    /// Sets the first PSN of the requests that travel in `direction`.
    void set_first_psn(Direction direction, transport::Psn first);
    /// Sets ActivityRecord::retry_time.
    void set_retry_time(transport::Duration time) { retry_time_ = time; }

    /// Finds the rules that hit `frame`, and marks or corrupts `bytes`, which are the frame's or a
    /// copy of them. A sender that a rate fault has held back says how `late` it has resumed, so
    /// that the lateness does not lower the rate.
    FaultActions apply(std::span<const Rule> rules, Direction direction,
                       const transport::Frame& frame, transport::MutableBytes bytes,
                       const transport::IpAddress& peer, transport::Time now,
                       transport::Duration late = {});
    /// Returns how many of this QP's frames or calls have matched the rule, including this one.
    std::uint64_t count_match(const Rule& rule) { return ++matches_[rule.hits]; }

private:
    /// The requests, or the responses, that travel in one direction.
    struct Stream {
        transport::Psn next;
        std::uint64_t distance = 0;  ///< of `next` from the first PSN
        std::uint64_t repeats = 0;   ///< counts down, to number frames that have no new PSN
    };

    struct FrameId {
        std::uint64_t hash;  ///< the same in every run
        bool is_retransmission;
    };

    FrameId identify(Direction direction, const transport::Packet& packet);
    Stream& stream(Direction direction, bool of_responses);
    void record(Recorder& recorder, Direction direction, const transport::Frame& frame) const;
    /// Passes a frame through the bottleneck of a rate fault. Returns when it leaves that, or
    /// nothing if the queue is full.
    std::optional<transport::Time> shape(FaultActions& actions, const Rule& rule,
                                         Direction direction, const transport::Frame& frame,
                                         FrameId id, transport::Time arrival) const;
    /// Sets `is_delayed` and `due`, for a frame that spends `queueing` in bottlenecks.
    void schedule(FaultActions& actions, Direction direction, FrameId id, transport::Time now,
                  transport::Duration queueing);

    FaultTarget qp_;
    transport::Duration retry_time_{};
    std::array<Stream, 4> streams_;
    std::array<transport::Time, 2> delayed_until_{};  ///< by direction; later frames go no sooner
    std::map<decltype(Rule::hits), std::uint64_t> matches_;  ///< by rule
};

}  // namespace softhca::fabric
