#pragma once

#include "daemon/router/shared_state.hpp"
#include "transport/mad/performance.hpp"

namespace softhca::daemon::mad {

/// Answers performance management MADs from the fabric's counters. A reset stores a baseline in a
/// file, since the counters also outlive the daemon.
class PerformanceAgent {
public:
    explicit PerformanceAgent(const SharedState& shared) : shared_(shared) {}

    /// Answers for the adapter or the switch with that GUID.
    transport::mad::MadBytes answer(std::uint64_t guid, transport::Bytes request) const;

private:
    /// The GUIDs of the adapters on the links that a PortSelect names. 0 stands for an empty port.
    std::vector<std::uint64_t> links_of(std::uint64_t guid, std::uint8_t selected) const;

    const SharedState& shared_;
};

}  // namespace softhca::daemon::mad
