#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "fabric/config/settings.hpp"
#include "fabric/telemetry/stats_segment.hpp"

namespace softhca::device {

/// Who is on a fabric, and what has been counted there. It needs no daemon, and changes nothing.
struct Census {
    /// A living process, as a user of one adapter.
    struct Process {
        MemberId member = 0;
        std::int32_t pid = 0;  ///< in its own PID namespace
        std::string name;      ///< any bytes
        Counters counters;     ///< with those of the QPs that it has destroyed
        Holdings holdings;
        std::vector<QpRecord> qps;  ///< by number within each lease
    };

    struct Adapter {
        std::uint64_t guid = 0;
        transport::IpAddress address;
        std::set<std::string> names;     ///< each program may have its own for it
        Counters counters;               ///< with those of the processes that have gone
        std::vector<Process> processes;  ///< by member
    };

    std::vector<Adapter> adapters;  ///< all that have been opened or have counts, by address

    /// Empty if there is no such fabric.
    static Census take(const Settings& settings);
    /// `folder` is the fabric's state folder.
    static Census take(const os::Descriptor& folder);
};

/// A port's counters alone, which costs less than a census.
Counters port_totals(const Settings& settings, std::uint64_t guid);

}  // namespace softhca::device
