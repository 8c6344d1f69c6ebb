#pragma once

#include <map>
#include <vector>

#include "fabric/telemetry/stats_segment.hpp"

// All that a fabric has counted is in the boards that are still there, and in the file `totals`,
// into which the daemon folds the board of each member that has gone.
namespace softhca::device {

/// A copy of both, in which every count stands exactly once. Reading takes no lock.
struct Ledger {
    std::vector<PortRecord> departed;  ///< for each name of each adapter, and for its outages
    std::map<MemberId, BoardCopy> boards;

    /// `folder` is the fabric's state folder.
    static Ledger read(const os::Descriptor& folder);

    /// Like `departed`, with the boards added.
    std::vector<PortRecord> ports() const;
    Counters total_of(std::uint64_t guid) const;
};

/// The members whose boards are there, in order.
std::vector<MemberId> list_boards(const os::Descriptor& folder);

/// For the daemon: adds a dead member's board to the totals, and removes it. If the totals cannot
/// be written the board stays, and so goes on being counted.
void fold_board(const os::Descriptor& folder, MemberId member);

}  // namespace softhca::device
