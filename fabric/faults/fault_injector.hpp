#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "fabric/faults/rule.hpp"
#include "transport/wire/frame.hpp"

namespace softhca::device {

/// What befalls one frame.
struct Fate {
    std::vector<const Rule*> rules;  ///< that have hit it
    std::uint64_t identity = 0;      ///< of the frame, for further dice
    // What bottlenecks have done to it
    std::optional<transport::Duration> queueing;  ///< below 0 if it should have passed already
    bool has_overflowed = false;
    bool is_marked = false;
    std::optional<transport::Time> holds_sender_until;  ///< if one of them has no queue

    bool has(Fault::Kind kind) const;
    bool is_lost() const {
        return has(Fault::Kind::drop) || has(Fault::Kind::partition) || has_overflowed;
    }
    /// Whether more has befallen it than passing a bottleneck.
    bool is_mishap() const;
    /// The sum of the delays, with their jitter and the queueing; or of the reorderings.
    transport::Duration time_of(Fault::Kind kind) const;
    /// For a capture. Empty unless it is a mishap.
    std::string comment() const;
};

/// Flips a bit that the ICRC covers.
void corrupt(transport::MutableBytes frame);

/// Decides which of one QP's frames the faults hit, alike in every run with the same seed.
///
/// Timing changes how many acknowledgements and retransmissions there are, and QP numbers and first
/// PSNs differ anyway. So the dice know a QP by its index, and a frame by its distance from the
/// first PSN; retransmissions never count towards an Nth frame, and acknowledgements only for a
/// fault that names them.
class FrameJudge {
public:
    explicit FrameJudge(const Subject& qp) : qp_(qp) {}

    const Subject& subject() const { return qp_; }
    /// The first PSN of the requests that go this way.
    void set_first_psn(Direction direction, transport::Psn first);

    /// A sender that a bottleneck has held back tells how `late` it is with the frame, so that the
    /// link loses no time by that.
    Fate judge(std::span<const Rule> rules, Direction direction, const transport::Frame& frame,
               const transport::IpAddress& peer, transport::Time now,
               transport::Duration late = {});
    /// Returns how many of this QP's frames or calls have matched the rule, with this one.
    std::uint64_t count_match(const Rule& rule) { return ++matches_[rule.hits]; }

private:
    /// The requests, or the responses, that go one way.
    struct Stream {
        transport::Psn next;
        std::uint64_t distance = 0;  ///< of `next` from the first PSN
        std::uint64_t repeats = 0;
    };

    struct Identity {
        std::uint64_t for_dice;
        bool is_repeat;
    };

    void shape(Fate& fate, const Rule& rule, Direction direction, const transport::Frame& frame,
               transport::Time now, transport::Duration late) const;
    Identity identity_of(Direction direction, const transport::Packet& packet);
    Stream& stream(Direction direction, bool of_responses);

    Subject qp_;
    std::array<Stream, 4> streams_;
    std::map<decltype(Rule::hits), std::uint64_t> matches_;  ///< of each rule
};

}  // namespace softhca::device
