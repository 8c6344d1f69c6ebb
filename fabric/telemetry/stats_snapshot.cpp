#include "fabric/telemetry/stats_snapshot.hpp"

#include <algorithm>
#include <map>

#include "os/error.hpp"

namespace softhca::fabric {
namespace {

/// The stats segment of a dead process stays until a daemon has noticed.
void erase_dead_members(std::map<MemberId, StatsCopy>& stats_segments,
                        const os::Descriptor& folder) try {
    if (stats_segments.empty()) return;
    const QpDirectory directory = QpDirectory::open_in(folder);
    std::erase_if(stats_segments,
                  [&](const auto& entry) { return !directory.is_alive(entry.first); });
} catch (const os::Error& error) {
    if (error.code() != ENOENT) throw;
    stats_segments.clear();  // the fabric is being taken down
}

StatsSnapshot::Process user_of(const PortRecord& port, MemberId member, const StatsCopy& stats) {
    StatsSnapshot::Process process{member, stats.process.pid,
                                   std::string(stats.process.name.view()), port.counters,
                                   port.usage};
    for (const QpRecord& qp : stats.qps) {
        if (qp.guid != port.guid) continue;
        process.counters += qp.counters;
        process.qps.push_back(qp);
    }
    return process;
}

}  // namespace

StatsSnapshot StatsSnapshot::take(const os::Descriptor& folder) {
    CounterStore store = CounterStore::read(folder);
    std::map<std::uint64_t, Adapter> by_guid;
    for (const PortRecord& port : store.ports()) {
        Adapter& adapter = by_guid[port.guid];
        adapter.guid = port.guid;
        adapter.address = port.address;
        adapter.counters += port.counters;
        if (!port.device.view().empty()) adapter.names.emplace(port.device.view());
    }
    erase_dead_members(store.stats_segments, folder);
    for (const auto& [member, stats] : store.stats_segments) {
        for (const PortRecord& port : stats.process.ports) {
            if (port.guid == 0) continue;
            by_guid[port.guid].processes.push_back(user_of(port, member, stats));
        }
    }

    StatsSnapshot stats_snapshot;
    for (auto& [guid, adapter] : by_guid) stats_snapshot.adapters.push_back(std::move(adapter));
    std::ranges::stable_sort(stats_snapshot.adapters, {},
                             [](const Adapter& adapter) { return adapter.address.bytes; });
    return stats_snapshot;
}

}  // namespace softhca::fabric
