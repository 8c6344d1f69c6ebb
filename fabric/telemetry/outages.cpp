#include "fabric/telemetry/outages.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "os/error.hpp"
#include "os/no_cancellation.hpp"

namespace softhca::fabric {
namespace {

using transport::Time;

/// Entries are taken in order, and never freed.
struct OutageEntry {
    std::uint64_t guid;
    std::uint64_t count;
    Time::rep counted_until;  ///< an outage that began no later than this needs no counting
    transport::IpAddress address;
};

struct OutageTable {
    FormatTag tag;
    std::array<OutageEntry, 4096> entries;
};

constexpr auto outage_file_name = "outages";

os::Descriptor open_outage_file(const os::Descriptor& folder, int flags) {
    return open_shared_file(folder, outage_file_name, format_of<OutageTable>, flags);
}

/// An observer that sees a port down holds a read lock on one of two bytes that belong to its
/// entry: the daemon on the first, and programs on the second. The kernel drops the lock of an
/// observer that dies, which ends the outage.
struct flock bytes_of_entry(std::size_t index, short type, off_t first, off_t length) {
    const auto start = static_cast<off_t>(index * sizeof(OutageEntry)) + first;
    return {.l_type = type, .l_whence = SEEK_SET, .l_start = start, .l_len = length};
}

bool is_held(const os::Descriptor& file, std::size_t index, off_t bytes) {
    auto lock = bytes_of_entry(index, F_WRLCK, 0, bytes);
    return fcntl(file.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

std::size_t take_entry(std::span<OutageEntry> table, const Adapter& adapter) {
    for (std::size_t index = 0; index < table.size(); ++index) {
        std::uint64_t owner = 0;
        if (std::atomic_ref(table[index].guid).compare_exchange_strong(owner, adapter.guid)) {
            table[index].address = adapter.gids[1];
            return index;
        }
        if (owner == adapter.guid) return index;
    }
    throw os::Error(ENOSPC, "too many ports have been down");
}

/// Raises a time in shared memory to at least `when`. Returns its earlier value.
Time raise_to(Time::rep& shared, Time when) {
    const std::atomic_ref mark(shared);
    const Time::rep wanted = when.time_since_epoch().count();
    Time::rep before = mark;
    while (before < wanted && !mark.compare_exchange_weak(before, wanted)) continue;
    return Time(Time::duration(before));
}

std::vector<OutageEntry> read_entries(const os::Descriptor& file) {
    std::vector<OutageEntry> entries;
    for (OutageEntry entry{}; read_record(file, entry) && entry.guid != 0;)
        entries.push_back(entry);
    return entries;
}

}  // namespace

void OutageWatch::observe(Time when, bool is_down) {
    if (is_down && !is_down_) begun_at_.push_back(when);
    has_recovered_ |= is_down_ && !is_down;
    is_down_ = is_down;
    seen_until_ = when;
}

void OutageWatch::publish(const os::Descriptor& folder, const Adapter& adapter) try {
    if (begun_at_.empty() && !has_recovered_ && is_down_ == static_cast<bool>(hold_)) return;
    const os::NoCancellation no_cancellation;
    os::Descriptor file = hold_ ? std::move(hold_) : open_outage_file(folder, O_RDWR);
    if (lseek(file.get(), 0, SEEK_END) != sizeof(OutageTable)) return;
    const os::Mapping mapping(file, sizeof(OutageTable));
    auto& table = mapping.as<OutageTable>()->entries;
    const std::size_t index = take_entry(table, adapter);

    const bool is_program = observer_ == Observer::program;
    if (!begun_at_.empty()) has_joined_ = is_program && is_held(file, index, 2);
    // The observer that holds an outage open may not have published the start of it yet. One that
    // joins the outage must therefore leave `counted_until` alone, or nobody would count it.
    if (!has_joined_ && (has_recovered_ || !begun_at_.empty())) {
        const Time counted_until = raise_to(table[index].counted_until, seen_until_);
        const auto is_new = [&](Time begin) { return begin > counted_until; };
        std::atomic_ref(table[index].count) +=
            static_cast<std::uint64_t>(std::ranges::count_if(begun_at_, is_new));
    }
    has_recovered_ = false;
    begun_at_.clear();
    if (is_down_) {
        auto lock = bytes_of_entry(index, F_RDLCK, is_program ? 1 : 0, 1);
        fcntl(file.get(), F_OFD_SETLK, &lock);
        hold_ = std::move(file);
    }
} catch (const os::Error&) {
    return;  // a counter is no reason to fail a program
}

void create_outage_file(const os::Descriptor& folder) {
    create_shared_file(folder, outage_file_name, format_of<OutageTable>, sizeof(OutageTable));
}

std::vector<PortRecord> read_outages(const os::Descriptor& folder) {
    const os::NoCancellation no_cancellation;
    std::vector<PortRecord> ports;
    for (const OutageEntry& entry : read_entries(open_outage_file(folder, O_RDONLY))) {
        ports.push_back({entry.guid, entry.address});
        ports.back().counters[Counter::link_downed] = entry.count;
    }
    return ports;
}

std::set<std::uint64_t> ports_down(const os::Descriptor& folder) {
    const os::Descriptor file = open_outage_file(folder, O_RDONLY);
    std::set<std::uint64_t> guids;
    for (std::size_t index = 0; const OutageEntry& entry : read_entries(file)) {
        if (is_held(file, index++, 1)) guids.insert(entry.guid);
    }
    return guids;
}

}  // namespace softhca::fabric
