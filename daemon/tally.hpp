#pragma once

#include <map>

#include "daemon/core/event_loop.hpp"
#include "fabric/config/adapter.hpp"
#include "fabric/ipc/directory.hpp"
#include "fabric/telemetry/counters.hpp"

namespace softhca::fabric {

/// Adds to the adapters' counters what befalls the frames that the daemon carries.
class Tally {
public:
    Tally(EventLoop& loop, const os::Descriptor& folder, const device::Directory& directory)
        : loop_(loop), folder_(folder), directory_(directory) {}

    /// It shows a moment later, or after publish().
    void count(const device::Adapter& adapter, device::Counter which);
    void publish();

private:
    struct Counts {
        device::Adapter adapter;
        device::Counters counters;
    };

    EventLoop& loop_;
    const os::Descriptor& folder_;
    const device::Directory& directory_;
    std::map<std::uint64_t, Counts> unpublished_;  ///< by GUID
};

}  // namespace softhca::fabric
