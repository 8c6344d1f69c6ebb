#pragma once

#include <map>
#include <vector>

#include "fabric/telemetry/stats_segment.hpp"

// A fabric's counts lie in the stats segments that still exist, and in the file `totals`, to which
// the daemon adds the segment of each member that has gone.
namespace softhca::fabric {

/// A copy of both, in which every count appears exactly once. Reading takes no lock.
struct CounterStore {
    std::vector<PortRecord> departed;  ///< for each name of each adapter, and for its outages
    std::map<MemberId, StatsCopy> stats_segments;

    /// `folder` is the fabric's state folder. If that is not open, the result is empty.
    static CounterStore read(const os::Descriptor& folder);

    /// Like `departed`, with the stats segments added.
    std::vector<PortRecord> ports() const;
    Counters total_of(std::uint64_t guid) const;
};

/// The members that have a stats segment, in ascending order.
std::vector<MemberId> list_stats_segments(const os::Descriptor& folder);

/// For the daemon: adds a dead member's segment to the totals, and removes it. If the totals cannot
/// be written, the segment stays, and so is still counted.
void fold_stats_segment(const os::Descriptor& folder, MemberId member);
/// For the daemon: adds counts of its own to the totals.
void add_to_totals(const os::Descriptor& folder, const PortRecord& port);

}  // namespace softhca::fabric
