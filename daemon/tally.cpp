#include "daemon/tally.hpp"

#include <utility>

#include "fabric/telemetry/counter_store.hpp"
#include "os/error.hpp"
#include "os/log.hpp"

namespace softhca::fabric {

// Publishing rewrites a file, so a flood is taken in batches.
void Tally::count(const device::Adapter& adapter, device::Counter which) {
    if (unpublished_.empty()) loop_.after(std::chrono::milliseconds(20), [this] { publish(); });
    ++unpublished_.try_emplace(adapter.guid, Counts{adapter}).first->second.counters[which];
}

// Counts enter the ledger only as the board of a member that has gone.
void Tally::publish() try {
    for (const auto& [guid, counts] : std::exchange(unpublished_, {})) {
        if (directory_.contents().last_member == UINT32_MAX) return;
        const device::MemberId member = ++directory_.contents().last_member;
        device::Board board(folder_, member);
        board.add_port(counts.adapter, {});
        board.process().ports.front().counters = counts.counters;
        device::fold_board(folder_, member);
    }
} catch (const os::Error& error) {
    os::warn(error.what());
}

}  // namespace softhca::fabric
