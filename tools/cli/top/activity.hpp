#pragma once

#include <string>
#include <vector>

#include "tools/cli/base/snapshot.hpp"

namespace softhca::cli {

/// What an adapter, a process or a QP has done between two snapshots. Its text is printable.
struct Activity {
    std::string name;
    std::string state;
    std::string peer;  ///< for an adapter, its link or switch port
    // Rates, per second
    double sent_bytes = 0;
    double received_bytes = 0;
    double packets = 0;  ///< both ways
    double retransmissions = 0;
    // Totals, since its start
    std::uint64_t all_retransmissions = 0;
    std::uint64_t all_errors = 0;

    std::vector<Activity> parts;  ///< its processes, or its QPs; the busiest first

    double load() const { return sent_bytes + received_bytes; }
};

/// Returns the activity of each adapter, the busiest first.
std::vector<Activity> activity_between(const Snapshot& before, const Snapshot& now);

}  // namespace softhca::cli
