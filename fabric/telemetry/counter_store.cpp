#include "fabric/telemetry/counter_store.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "fabric/telemetry/outages.hpp"
#include "os/error.hpp"

namespace softhca::fabric {
namespace {

constexpr auto totals_name = "totals";

/// The file `totals`: the counts of all members that have gone. The daemon replaces it as a whole,
/// and only then removes the segment that it has added.
struct Totals {
    MemberId last_folded = 0;  ///< its segment may still exist, but no earlier one's does
    std::vector<PortRecord> ports;
};

Totals read_totals(const os::Descriptor& folder) {
    const os::Descriptor file = open_shared_file(folder, totals_name, format_of<PortRecord>);
    if (!file && errno != ENOENT && errno != EPROTO)
        os::check(-1, "cannot read the fabric's counters");
    Totals totals;
    if (!read_record(file, totals.last_folded)) return {};
    for (PortRecord port; read_record(file, port);) totals.ports.push_back(port);
    return totals;
}

void write_totals(const os::Descriptor& folder, const Totals& totals) {
    std::string content(bytes_of(totals.last_folded));
    for (const PortRecord& port : totals.ports) content += bytes_of(port);
    replace_shared_file(folder, totals_name, format_of<PortRecord>, content);
}

/// The sum for the port's adapter and device name, which is added if it is missing.
Counters& sum_for(std::vector<PortRecord>& sums, const PortRecord& port) {
    const auto sum = std::ranges::find_if(sums, [&](const PortRecord& known) {
        return known.guid == port.guid && known.device == port.device;
    });
    return (sum != sums.end() ? *sum
                              : sums.emplace_back(PortRecord{port.guid, port.address, port.device}))
        .counters;
}

void add_stats_segment(std::vector<PortRecord>& sums, const StatsCopy& stats) {
    for (const PortRecord& port : stats.process.ports) {
        if (port.guid == 0) continue;
        Counters& sum = sum_for(sums, port);
        sum += port.counters;
        for (const QpRecord& qp : stats.qps) {
            if (qp.guid == port.guid) sum += qp.counters;
        }
    }
}

void remove_stats_segment(const os::Descriptor& folder, MemberId member) {
    unlinkat(folder.get(), stats_segment_name(member).c_str(), 0);
}

}  // namespace

CounterStore CounterStore::read(const os::Descriptor& folder) {
    CounterStore store;
    if (!folder) return store;
    for (const MemberId member : list_stats_segments(folder)) {
        if (auto stats = StatsCopy::read(folder, member))
            store.stats_segments[member] = std::move(*stats);
    }

    // The daemon may have folded some of these segments into the totals since they were read. While
    // the totals stay the same, those are the last one folded and the ones that no longer exist.
    // The loop repeats only if another member has gone meanwhile.
    for (Totals totals = read_totals(folder);;) {
        const std::vector<MemberId> remaining = list_stats_segments(folder);
        const MemberId folded = std::exchange(totals, read_totals(folder)).last_folded;
        if (totals.last_folded != folded) continue;
        std::erase_if(store.stats_segments, [&](const auto& entry) {
            return entry.first == folded || !std::ranges::binary_search(remaining, entry.first);
        });
        store.departed = read_outages(folder);
        store.departed.insert(store.departed.end(), totals.ports.begin(), totals.ports.end());
        return store;
    }
}

std::vector<PortRecord> CounterStore::ports() const {
    std::vector<PortRecord> sums = departed;
    for (const auto& [member, stats] : stats_segments) add_stats_segment(sums, stats);
    return sums;
}

Counters CounterStore::total_of(std::uint64_t guid) const {
    Counters total;
    for (const PortRecord& port : ports()) {
        if (port.guid == guid) total += port.counters;
    }
    return total;
}

std::vector<MemberId> list_stats_segments(const os::Descriptor& folder) {
    constexpr auto what = "cannot list the fabric's folder";
    const std::unique_ptr<DIR, int (*)(DIR*)> listing(
        fdopendir(os::check(openat(folder.get(), ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC), what)),
        closedir);
    if (!listing) os::check(-1, what);
    std::vector<MemberId> members;
    while (const dirent* entry = readdir(listing.get())) {
        if (!std::string_view(entry->d_name).starts_with(stats_segment_prefix)) continue;
        const char* number = entry->d_name + stats_segment_prefix.size();
        members.push_back(static_cast<MemberId>(std::strtoul(number, nullptr, 10)));
    }
    std::ranges::sort(members);
    return members;
}

void add_to_totals(const os::Descriptor& folder, const PortRecord& port) {
    Totals totals = read_totals(folder);
    sum_for(totals.ports, port) += port.counters;
    write_totals(folder, totals);
}

void fold_stats_segment(const os::Descriptor& folder, MemberId member) try {
    Totals totals = read_totals(folder);
    // A daemon may have been killed between writing the totals and removing the segment.
    remove_stats_segment(folder, totals.last_folded);
    if (const std::optional<StatsCopy> stats = StatsCopy::read(folder, member)) {
        add_stats_segment(totals.ports, *stats);
        totals.last_folded = member;
        write_totals(folder, totals);
        remove_stats_segment(folder, member);
    }
} catch (const os::Error&) {
    return;  // the next daemon tries again
}

}  // namespace softhca::fabric
