#include "fabric/telemetry/counter_store.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <memory>

#include "fabric/telemetry/outages.hpp"
#include "os/error.hpp"
#include "os/replace_file.hpp"

namespace softhca::device {
namespace {

/// The file is a head and the records. It is replaced as a whole, and then the board is removed.
struct Totals {
    static constexpr auto file_name = "totals";

    struct Head {
        std::uint32_t format = sizeof(PortRecord) << 8 | Counters::size;
        MemberId last_folded = 0;  ///< its board may still be there, but no earlier one's is
    };

    Head head;
    std::vector<PortRecord> ports;

    static Totals read(const os::Descriptor& folder);
    bool write(const os::Descriptor& folder);
};

Totals Totals::read(const os::Descriptor& folder) {
    const int number =
        openat(folder.get(), file_name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (number < 0 && errno == ENOENT) return {};
    const os::Descriptor file(os::check(number, "cannot read the fabric's counters"));
    const auto take = [&](auto& part) {
        return ::read(file.get(), &part, sizeof part) == sizeof part;
    };
    Totals totals;
    if (!take(totals.head) || totals.head.format != Head().format) return {};
    for (PortRecord port; take(port);) totals.ports.push_back(port);
    return totals;
}

bool Totals::write(const os::Descriptor& folder) try {
    std::string content(reinterpret_cast<const char*>(&head), sizeof head);
    content.append(reinterpret_cast<const char*>(ports.data()), ports.size() * sizeof(PortRecord));
    os::replace_file(folder, file_name, content);
    return true;
} catch (const os::Error&) {
    return false;
}

void add_board(std::vector<PortRecord>& sums, const BoardCopy& board) {
    for (const PortRecord& port : board.process.ports) {
        if (port.guid == 0) continue;
        auto sum = std::ranges::find_if(sums, [&](const PortRecord& known) {
            return known.guid == port.guid && known.device == port.device;
        });
        if (sum == sums.end()) sum = sums.insert(sum, {port.guid, port.address, port.device});
        sum->counters += port.counters;
        for (const QpRecord& qp : board.qps) {
            if (qp.guid == port.guid) sum->counters += qp.counters;
        }
    }
}

void remove_board(const os::Descriptor& folder, MemberId member) {
    unlinkat(folder.get(), board_name(member).c_str(), 0);
}

}  // namespace

Ledger Ledger::read(const os::Descriptor& folder) {
    Ledger ledger;
    for (const MemberId member : list_boards(folder)) {
        if (auto board = BoardCopy::read(folder, member)) ledger.boards[member] = std::move(*board);
    }

    // Some of these may have been folded since. Between two equal readings of the totals, they are
    // the last one folded and those that have gone. Each further round takes another death.
    for (Totals totals = Totals::read(folder);;) {
        const std::vector<MemberId> remaining = list_boards(folder);
        const MemberId folded = std::exchange(totals, Totals::read(folder)).head.last_folded;
        if (totals.head.last_folded != folded) continue;
        std::erase_if(ledger.boards, [&](const auto& entry) {
            return entry.first == folded || !std::ranges::binary_search(remaining, entry.first);
        });
        ledger.departed = read_outages(folder);
        ledger.departed.insert(ledger.departed.end(), totals.ports.begin(), totals.ports.end());
        return ledger;
    }
}

std::vector<PortRecord> Ledger::ports() const {
    std::vector<PortRecord> sums = departed;
    for (const auto& [member, board] : boards) add_board(sums, board);
    return sums;
}

Counters Ledger::total_of(std::uint64_t guid) const {
    Counters total;
    for (const PortRecord& port : ports()) {
        if (port.guid == guid) total += port.counters;
    }
    return total;
}

std::vector<MemberId> list_boards(const os::Descriptor& folder) {
    constexpr auto what = "cannot list the fabric's folder";
    const std::unique_ptr<DIR, int (*)(DIR*)> listing(
        fdopendir(os::check(openat(folder.get(), ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC), what)),
        closedir);
    if (!listing) os::check(-1, what);
    std::vector<MemberId> members;
    while (const dirent* entry = readdir(listing.get())) {
        if (!std::string_view(entry->d_name).starts_with(board_prefix)) continue;
        const char* number = entry->d_name + board_prefix.size();
        members.push_back(static_cast<MemberId>(std::strtoul(number, nullptr, 10)));
    }
    std::ranges::sort(members);
    return members;
}

void fold_board(const os::Descriptor& folder, MemberId member) try {
    Totals totals = Totals::read(folder);
    remove_board(folder, totals.head.last_folded);  // a daemon may have been killed before it could
    if (const std::optional<BoardCopy> board = BoardCopy::read(folder, member)) {
        add_board(totals.ports, *board);
        totals.head.last_folded = member;
        if (totals.write(folder)) remove_board(folder, member);
    }
} catch (const os::Error&) {
    return;  // the next daemon tries again
}

}  // namespace softhca::device
