#pragma once

#include <chrono>
#include <optional>
#include <vector>

#include "tools/cli/base/snapshot.hpp"
#include "tools/cli/map/targets.hpp"
#include "transport/mad/echo.hpp"

namespace softhca::cli {

/// What the user wants mapped.
struct MapScope {
    std::vector<Target> targets;
    std::vector<transport::IpAddress> sources;  ///< none for every adapter
};

/// From one of the fabric's adapters to another or to a given address, and what probes have shown.
struct Path {
    using Microseconds = std::chrono::duration<double, std::micro>;

    const Node* from = nullptr;
    const Node* to = nullptr;      ///< null if it is not of this fabric
    transport::IpAddress address;  ///< of the far end

    unsigned retries = 0;      ///< how many more probes it gets if the first is lost
    bool is_expected = false;  ///< to answer, so that it gets the whole time for that
    unsigned sent = 0;
    std::vector<Microseconds> round_trips;                   ///< ascending
    std::optional<transport::mad::echo::Identity> identity;  ///< which only softhca gives

    bool answers() const { return !round_trips.empty(); }
    std::size_t lost() const { return sent - round_trips.size(); }
    bool has_active_ends() const { return from->is_active() && (to == nullptr || to->is_active()); }
    bool is_over_udp() const { return from->link == device::LinkKind::udp; }
    // For one that answers.
    Microseconds least() const { return round_trips.front(); }
    Microseconds median() const { return round_trips[round_trips.size() / 2]; }
};

/// All that are worth a probe, grouped by source. They point into the snapshot.
std::vector<Path> plan_paths(const Snapshot& snapshot, const MapScope& scope);

}  // namespace softhca::cli
