#include "daemon/adapters/mad_counters.hpp"

#include "fabric/telemetry/counter_store.hpp"
#include "os/error.hpp"
#include "os/log.hpp"

namespace softhca::daemon {

// Publishing rewrites a file, so the counts are batched.
void MadCounters::count(const fabric::Adapter& adapter, fabric::Counter which) {
    const fabric::PortRecord empty{adapter.guid, adapter.gids[1]};
    ++unpublished_.try_emplace(adapter.guid, empty).first->second.counters[which];
    timer_.set_within(std::chrono::milliseconds(20));
}

void MadCounters::publish() try {
    for (const auto& [guid, port] : std::exchange(unpublished_, {}))
        fabric::add_to_totals(folder_, port);
} catch (const os::Error& error) {
    os::warn(error.what());
}

}  // namespace softhca::daemon
