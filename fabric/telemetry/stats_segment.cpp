#include "fabric/telemetry/stats_segment.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>

#include "os/error.hpp"
#include "os/no_cancellation.hpp"

namespace softhca::fabric {
namespace {

// The file is a header, followed by a block for each lease of QP numbers. Each part begins at a
// multiple of this unit, which is a multiple of every page size.
constexpr std::size_t stats_unit = 128 * 1024;

struct StatsHeader {
    FormatTag tag;
    ProcessRecord process;
};

struct StatsBlock {
    std::uint32_t first_qpn;
    std::array<QpRecord, qp_block_size> records;
};
static_assert(sizeof(StatsHeader) <= stats_unit && sizeof(StatsBlock) <= stats_unit);

os::Mapping extend_stats_segment(const os::Descriptor& file, std::size_t unit, std::size_t size) {
    allocate_range(file, unit * stats_unit, size);
    return {file, size, unit * stats_unit};
}

class StatsReader {
public:
    StatsReader(const os::Descriptor& folder, MemberId member)
        : file_(open_shared_file(folder, stats_segment_name(member), format_of<StatsBlock>)) {}

    template <typename Part>
    bool read(Part& part, std::size_t unit, std::size_t offset = 0) const {
        const auto place = static_cast<off_t>(unit * stats_unit + offset);
        return pread(file_.get(), &part, sizeof part, place) == sizeof part;
    }

    std::optional<ProcessRecord> process() const {
        ProcessRecord record;
        if (!read(record, 0, offsetof(StatsHeader, process))) return std::nullopt;
        return record;
    }

private:
    os::NoCancellation no_cancellation_;
    os::Descriptor file_;
};

}  // namespace

std::string stats_segment_name(MemberId member) {
    return os::text(stats_segment_prefix, member);
}

StatsSegment::StatsSegment(const os::Descriptor& folder, MemberId member)
    : file_(os::check(openat(folder.get(), stats_segment_name(member).c_str(),
                             O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0644),
                      "cannot create a file in the fabric's folder")),
      head_(extend_stats_segment(file_, 0, sizeof(StatsHeader))),
      process_(&head_.as<StatsHeader>()->process) {
    fchmod(file_.get(), 0644);  // whatever the umask
    process().pid = getpid();
    process().name = decltype(ProcessRecord::name)::of(program_invocation_short_name);
    head_.as<StatsHeader>()->tag = format_of<StatsBlock>;  // last: readers wait for it
}

void StatsSegment::add_port(const Adapter& adapter, std::string_view device) {
    for (PortRecord& port : process().ports) {
        if (port.guid == adapter.guid) return;
        if (port.guid != 0) continue;
        port = {adapter.guid, adapter.gids[1], decltype(port.device)::of(device)};
        return;
    }
}

void StatsSegment::add_block(std::uint32_t first_qpn) {
    os::Mapping block = extend_stats_segment(file_, blocks_.size() + 1, sizeof(StatsBlock));
    block.as<StatsBlock>()->first_qpn = first_qpn;
    blocks_.emplace(first_qpn, std::move(block));
}

QpRecord& StatsSegment::record_of(std::uint32_t qpn) const {
    const std::uint32_t place = qpn % qp_block_size;
    return blocks_.at(qpn - place).as<StatsBlock>()->records[place];
}

void StatsSegment::retire(QpRecord& record) {
    const std::atomic_ref sequence(process().sequence);
    ++sequence;
    for (std::size_t i = 0; i < Counters::size; ++i) {
        count(record.guid, static_cast<Counter>(i), record.counters.values[i]);
    }
    record = {};
    ++sequence;
}

void StatsSegment::count(std::uint64_t guid, Counter counter, std::uint64_t amount) const {
    if (amount != 0) add(port_of(guid).counters, counter, amount);
}

std::uint64_t StatsSegment::guid_at(const transport::IpAddress& address) const {
    const auto& ports = process().ports;
    const auto* found = std::ranges::find(ports, address, &PortRecord::address);
    return found != ports.end() ? found->guid : 0;
}

PortRecord& StatsSegment::port_of(std::uint64_t guid) const {
    auto& ports = process().ports;
    auto* const found = std::ranges::find(ports, guid, &PortRecord::guid);
    return guid != 0 && found != ports.end() ? *found : ports.front();
}

std::optional<StatsCopy> StatsCopy::read(const os::Descriptor& folder, MemberId member) {
    const StatsReader reader(folder, member);
    const auto block = std::make_unique<StatsBlock>();
    // The attempts are limited, since the process may have been killed in the middle of a change.
    for (int attempts_left = 16;; --attempts_left) {
        const std::optional<ProcessRecord> process = reader.process();
        if (!process) return std::nullopt;
        StatsCopy copy{*process};
        for (std::size_t unit = 1; reader.read(*block, unit); ++unit) {
            std::ranges::copy_if(block->records, std::back_inserter(copy.qps),
                                 [](const QpRecord& record) { return record.qpn != 0; });
        }
        std::uint64_t sequence = 0;
        reader.read(sequence, 0, offsetof(StatsHeader, process.sequence));
        if ((sequence == process->sequence && sequence % 2 == 0) || attempts_left == 0) return copy;
    }
}

std::optional<ProcessRecord> read_process(const os::Descriptor& folder, MemberId member) {
    return StatsReader(folder, member).process();
}

std::optional<QpRecord> read_qp(const os::Descriptor& folder, MemberId member, std::uint32_t qpn) {
    const StatsReader reader(folder, member);
    const std::uint32_t place = qpn % qp_block_size;
    std::uint32_t first_qpn = 0;
    for (std::size_t unit = 1; reader.read(first_qpn, unit); ++unit) {
        if (first_qpn != qpn - place) continue;
        QpRecord record;
        reader.read(record, unit, offsetof(StatsBlock, records) + place * sizeof record);
        if (record.qpn == qpn) return record;
    }
    return std::nullopt;
}

}  // namespace softhca::fabric
