#pragma once

#include <cassert>
#include <cstddef>
#include <map>
#include <utility>

#include "fabric/faults/fault_injector.hpp"

namespace softhca::fabric {

/// Holds the frames that faults have delayed or reordered, in the order in which they are due. It
/// has no timer: its owner calls due() and pop() at next_due(). Frames beyond `capacity` are lost.
template <typename Frame, std::size_t capacity>
class DelayLine {
public:
    /// Takes a frame to which FaultInjector::apply() has done `actions`. Returns how many copies of
    /// it the caller is to pass on at once, which is 0 if it is dropped or held here.
    unsigned admit(const FaultActions& actions, const Frame& frame) {
        if (actions.is_dropped()) return 0;
        // A frame without a delay of its own must not overtake a delayed one.
        if (!actions.is_delayed && next_due() > actions.due) return actions.copies();
        for (unsigned i = 0; i < actions.copies(); ++i) hold(frame, actions.due);
        return 0;
    }
    void hold(const Frame& frame, transport::Time until) {
        if (frames_.size() < capacity) frames_.emplace(until, frame);
    }

    bool empty() const { return frames_.empty(); }
    transport::Time next_due() const { return empty() ? transport::never : frames_.begin()->first; }
    transport::Time last_due() const {
        return empty() ? transport::never : frames_.rbegin()->first;
    }

    /// The first frame, or null if it is not due by `now`. It stays in the line until pop().
    const Frame* due(transport::Time now) const {
        return !empty() && next_due() <= now ? &frames_.begin()->second : nullptr;
    }
    Frame pop() {
        assert(!empty());
        return std::move(frames_.extract(frames_.begin()).mapped());
    }

private:
    std::multimap<transport::Time, Frame> frames_;
};

}  // namespace softhca::fabric
