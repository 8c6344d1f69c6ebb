#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "fabric/ipc/fabric_folder.hpp"
#include "fabric/telemetry/counter_store.hpp"

namespace softhca::fabric {

/// A fabric's adapters, processes and QPs, with their counters. Taking it needs no daemon, and
/// changes nothing.
struct StatsSnapshot {
    /// A living process, as a user of one adapter.
    struct Process {
        MemberId member = 0;
        std::int32_t pid = 0;  ///< in its own PID namespace
        std::string name;      ///< may hold any bytes, so escape it for display
        Counters counters;     ///< with those of the QPs that it has destroyed
        ResourceUsage usage;
        std::vector<QpRecord> qps;  ///< by number within each lease
    };

    struct Adapter {
        std::uint64_t guid = 0;
        transport::IpAddress address;
        std::set<std::string> names;     ///< programs may use different names for it
        Counters counters;               ///< with those of the processes that have gone
        std::vector<Process> processes;  ///< by member
    };

    std::vector<Adapter> adapters;  ///< all that have been opened or have counts, by address

    /// Empty if there is no such fabric.
    static StatsSnapshot take(const Settings& given) { return take(open_state_folder(given)); }
    /// `folder` is the fabric's state folder.
    static StatsSnapshot take(const os::Descriptor& folder);
};

/// Only one port's counters, which costs less than a StatsSnapshot.
inline Counters port_totals(const Settings& settings, std::uint64_t guid) {
    return CounterStore::read(open_state_folder(settings)).total_of(guid);
}

}  // namespace softhca::fabric
