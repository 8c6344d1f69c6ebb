#include "fabric/telemetry/stats_snapshot.hpp"

#include <algorithm>
#include <map>

#include "fabric/ipc/fabric_folder.hpp"
#include "fabric/telemetry/counter_store.hpp"
#include "os/error.hpp"

namespace softhca::device {
namespace {

/// The board of a dead process stays until a daemon has noticed.
void leave_out_the_dead(std::map<MemberId, BoardCopy>& boards, const os::Descriptor& folder) try {
    if (boards.empty()) return;
    const Directory directory = Directory::open_in(folder);
    std::erase_if(boards, [&](const auto& entry) { return !directory.is_alive(entry.first); });
} catch (const os::Error& error) {
    if (error.code() != ENOENT) throw;
    boards.clear();  // the fabric is being taken down
}

Census::Process user_of(const PortRecord& port, MemberId member, const BoardCopy& board) {
    Census::Process process{member, board.process.pid, std::string(board.process.name.view()),
                            port.counters, port.holdings};
    for (const QpRecord& qp : board.qps) {
        if (qp.guid != port.guid) continue;
        process.counters += qp.counters;
        process.qps.push_back(qp);
    }
    return process;
}

}  // namespace

Census Census::take(const Settings& settings) {
    const os::Descriptor folder = visit_state_folder(settings);
    return folder ? take(folder) : Census();
}

Census Census::take(const os::Descriptor& folder) {
    Ledger ledger = Ledger::read(folder);
    std::map<std::uint64_t, Adapter> by_guid;
    for (const PortRecord& port : ledger.ports()) {
        Adapter& adapter = by_guid[port.guid];
        adapter.guid = port.guid;
        adapter.address = port.address;
        adapter.counters += port.counters;
        if (!port.device.view().empty()) adapter.names.emplace(port.device.view());
    }
    leave_out_the_dead(ledger.boards, folder);
    for (const auto& [member, board] : ledger.boards) {
        for (const PortRecord& port : board.process.ports) {
            if (port.guid == 0) continue;
            by_guid[port.guid].processes.push_back(user_of(port, member, board));
        }
    }

    Census census;
    for (auto& [guid, adapter] : by_guid) census.adapters.push_back(std::move(adapter));
    std::ranges::stable_sort(census.adapters, {},
                             [](const Adapter& adapter) { return adapter.address.bytes; });
    return census;
}

Counters port_totals(const Settings& settings, std::uint64_t guid) {
    const os::Descriptor folder = visit_state_folder(settings);
    return folder ? Ledger::read(folder).total_of(guid) : Counters();
}

}  // namespace softhca::device
