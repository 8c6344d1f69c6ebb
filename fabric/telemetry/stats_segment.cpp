#include "fabric/telemetry/stats_segment.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>

#include "os/error.hpp"
#include "os/file_size.hpp"
#include "os/no_cancellation.hpp"

namespace softhca::device {
namespace {

// The file is the head, and then a block for each lease, at multiples of any page size.
constexpr std::size_t board_unit = 128 * 1024;
constexpr std::uint64_t board_format =
    0x6472616f62ULL << 24 | sizeof(QpRecord) << 8 | Counters::size;

struct BoardHead {
    ProcessRecord process;
    std::uint64_t format;
};

struct BoardBlock {
    std::uint32_t first_qpn;
    std::array<QpRecord, qp_block_size> records;
};
static_assert(sizeof(BoardHead) <= board_unit && sizeof(BoardBlock) <= board_unit);

os::Mapping extend_board(const os::Descriptor& file, std::size_t unit, std::size_t size) {
    constexpr auto what = "cannot make room in the fabric's folder";
    os::require_file_size(unit * board_unit + size, what);
    // With a sparse file, a full disk would be a SIGBUS later.
    errno = posix_fallocate(file.get(), static_cast<off_t>(unit * board_unit),
                            static_cast<off_t>(size));
    os::check(-errno, what);
    return {file, size, unit * board_unit};
}

class BoardReader {
public:
    BoardReader(const os::Descriptor& folder, MemberId member)
        : file_(openat(folder.get(), board_name(member).c_str(),
                       O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)) {}

    template <typename Part>
    bool read(Part& part, std::size_t unit, std::size_t offset = 0) const {
        const auto place = static_cast<off_t>(unit * board_unit + offset);
        return pread(file_.get(), &part, sizeof part, place) == sizeof part;
    }

    std::optional<ProcessRecord> process() const {
        BoardHead head;
        if (!read(head, 0) || head.format != board_format) return std::nullopt;
        return head.process;
    }

private:
    os::NoCancellation no_cancellation_;
    os::Descriptor file_;
};

}  // namespace

std::string board_name(MemberId member) {
    return os::text(board_prefix, member);
}

Board::Board(const os::Descriptor& folder, MemberId member)
    : file_(os::check(openat(folder.get(), board_name(member).c_str(),
                             O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0644),
                      "cannot create a file in the fabric's folder")),
      head_(extend_board(file_, 0, sizeof(BoardHead))) {
    fchmod(file_.get(), 0644);  // whatever the umask
    process().pid = getpid();
    process().name = decltype(ProcessRecord::name)::of(program_invocation_short_name);
    head_.as<BoardHead>()->format = board_format;
}

void Board::add_port(const Adapter& adapter, std::string_view device) {
    for (PortRecord& port : process().ports) {
        if (port.guid == adapter.guid) return;
        if (port.guid != 0) continue;
        port = {adapter.guid, adapter.gids[1], decltype(port.device)::of(device)};
        return;
    }
}

void Board::add_block(std::uint32_t first_qpn) {
    os::Mapping block = extend_board(file_, blocks_.size() + 1, sizeof(BoardBlock));
    block.as<BoardBlock>()->first_qpn = first_qpn;
    blocks_.emplace(first_qpn, std::move(block));
}

QpRecord& Board::record_of(std::uint32_t qpn) const {
    const std::uint32_t place = qpn % qp_block_size;
    return blocks_.at(qpn - place).as<BoardBlock>()->records[place];
}

void Board::retire(QpRecord& record) {
    const std::atomic_ref edition(process().edition);
    ++edition;
    for (std::size_t i = 0; i < Counters::size; ++i) {
        count(record.guid, static_cast<Counter>(i), record.counters.values[i]);
    }
    record = {};
    ++edition;
}

void Board::count(std::uint64_t guid, Counter counter, std::uint64_t amount) const {
    if (amount != 0) add(port_of(guid).counters, counter, amount);
}

std::uint64_t Board::guid_at(const transport::IpAddress& address) const {
    const auto& ports = process().ports;
    const auto* found = std::ranges::find(ports, address, &PortRecord::address);
    return found != ports.end() ? found->guid : 0;
}

PortRecord& Board::port_of(std::uint64_t guid) const {
    auto& ports = process().ports;
    auto* const found = std::ranges::find(ports, guid, &PortRecord::guid);
    return guid != 0 && found != ports.end() ? *found : ports.front();
}

std::optional<BoardCopy> BoardCopy::read(const os::Descriptor& folder, MemberId member) {
    const BoardReader reader(folder, member);
    const auto block = std::make_unique<BoardBlock>();
    // Bounded, since its process may have been killed in the middle of a change.
    for (int attempts_left = 16;; --attempts_left) {
        const std::optional<ProcessRecord> process = reader.process();
        if (!process) return std::nullopt;
        BoardCopy copy{*process};
        for (std::size_t unit = 1; reader.read(*block, unit); ++unit) {
            std::ranges::copy_if(block->records, std::back_inserter(copy.qps),
                                 [](const QpRecord& record) { return record.qpn != 0; });
        }
        std::uint64_t edition = 0;
        reader.read(edition, 0, offsetof(ProcessRecord, edition));
        if ((edition == process->edition && edition % 2 == 0) || attempts_left == 0) return copy;
    }
}

std::optional<ProcessRecord> read_process(const os::Descriptor& folder, MemberId member) {
    return BoardReader(folder, member).process();
}

std::optional<QpRecord> read_qp(const os::Descriptor& folder, MemberId member, std::uint32_t qpn) {
    const BoardReader reader(folder, member);
    const std::uint32_t place = qpn % qp_block_size;
    std::uint32_t first_qpn = 0;
    for (std::size_t unit = 1; reader.read(first_qpn, unit); ++unit) {
        if (first_qpn != qpn - place) continue;
        QpRecord record;
        reader.read(record, unit, offsetof(BoardBlock, records) + place * sizeof record);
        if (record.qpn == qpn) return record;
    }
    return std::nullopt;
}

}  // namespace softhca::device
