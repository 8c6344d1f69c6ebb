#pragma once

#include <string>
#include <vector>

#include "daemon/subnet/subnet.hpp"
#include "daemon/tally.hpp"
#include "fabric/ipc/directory.hpp"
#include "fabric/telemetry/stats_segment.hpp"
#include "transport/mad/performance.hpp"

namespace softhca::fabric::mad {

/// Ties the performance agent to the fabric's counters. Its baselines are files beside them, since
/// both outlive the daemon.
class Meters {
public:
    Meters(EventLoop& loop, const os::Descriptor& folder, const Subnet& subnet);

    /// For the adapter or the switch with that GUID.
    transport::mad::MadBytes answer(std::uint64_t guid, transport::Bytes request);
    void count_drop(const device::Adapter& adapter, device::Counter why) {
        drops_.count(adapter, why);
    }

private:
    /// The adapters whose links a PortSelect means; 0 for a port without one.
    std::vector<std::uint64_t> links_of(std::uint64_t guid, std::uint8_t selected) const;
    transport::mad::performance::Baselines read_baselines(const std::string& name) const;

    const os::Descriptor& folder_;
    const Subnet& subnet_;
    device::Directory directory_;
    Tally drops_;
};

}  // namespace softhca::fabric::mad
