#pragma once

#include <map>

#include "daemon/core/event_loop.hpp"
#include "fabric/telemetry/stats_segment.hpp"

namespace softhca::daemon {

/// The daemon's own share of the adapters' counters: the MADs that it has dropped, and those that
/// a fault has hit. It adds them to the fabric's totals.
class MadCounters {
public:
    MadCounters(EventLoop& loop, const os::Descriptor& folder)
        : folder_(folder), timer_(loop, [this] { publish(); }) {}

    /// Other processes see the count 20 ms later, or after publish().
    void count(const fabric::Adapter& adapter, fabric::Counter which);
    void publish();

private:
    const os::Descriptor& folder_;
    Timer timer_;
    std::map<std::uint64_t, fabric::PortRecord> unpublished_;  ///< by GUID
};

}  // namespace softhca::daemon
