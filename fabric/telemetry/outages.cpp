#include "fabric/telemetry/outages.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "os/error.hpp"
#include "os/no_cancellation.hpp"

namespace softhca::device {
namespace {

using transport::Time;

/// Entries are taken in order, and never freed.
struct OutageEntry {
    std::uint64_t guid;
    std::uint64_t count;
    Time::rep counted_until;  ///< an outage that began no later than this needs no counting
    transport::IpAddress address;
};
using OutageTable = std::array<OutageEntry, 4096>;

os::Descriptor open_outage_file(const os::Descriptor& folder, int flags) {
    return os::Descriptor(
        openat(folder.get(), "outages", flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0666));
}

/// Whoever sees a port down has a read lock on a byte of its entry: the daemon on the first, and
/// programs on the second. So an observer that dies holds no outage open.
struct flock bytes_of_entry(std::size_t index, short type, off_t first, off_t length) {
    const auto start = static_cast<off_t>(index * sizeof(OutageEntry)) + first;
    return {.l_type = type, .l_whence = SEEK_SET, .l_start = start, .l_len = length};
}

bool is_held(const os::Descriptor& file, std::size_t index, off_t bytes) {
    auto lock = bytes_of_entry(index, F_WRLCK, 0, bytes);
    return fcntl(file.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

std::size_t take_entry(OutageTable& table, const Adapter& adapter) {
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

/// Returns what it was before.
Time raise_to(Time::rep& shared, Time when) {
    const std::atomic_ref mark(shared);
    const Time::rep wanted = when.time_since_epoch().count();
    Time::rep before = mark;
    while (before < wanted && !mark.compare_exchange_weak(before, wanted)) continue;
    return Time(Time::duration(before));
}

std::vector<OutageEntry> read_entries(const os::Descriptor& file) {
    std::vector<OutageEntry> entries;
    for (OutageEntry entry{};
         read(file.get(), &entry, sizeof entry) == sizeof entry && entry.guid != 0;) {
        entries.push_back(entry);
    }
    return entries;
}

}  // namespace

void OutageWatch::see(Time when, bool is_down) {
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
    OutageTable& table = *mapping.as<OutageTable>();
    const std::size_t index = take_entry(table, adapter);

    const bool is_program = observer_ == Observer::program;
    if (!begun_at_.empty()) has_joined_ = is_program && is_held(file, index, 2);
    // The holder may be late with an earlier outage. So one who joins it leaves the mark alone, or
    // nobody could count this one any more.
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
    constexpr auto what = "cannot make room for the fabric's counters";
    const os::Descriptor file = open_outage_file(folder, O_RDWR | O_CREAT);
    // With a sparse file, a full disk would be a SIGBUS later.
    errno = posix_fallocate(os::check(file.get(), what), 0, sizeof(OutageTable));
    os::check(-errno, what);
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

}  // namespace softhca::device
