#pragma once

#include <map>
#include <set>
#include <span>
#include <string>

#include "daemon/adapters/adapters.hpp"
#include "daemon/core/state_folder.hpp"
#include "fabric/faults/rule.hpp"
#include "fabric/telemetry/outages.hpp"

namespace softhca::daemon {

/// Counts the times that the ports in use go down, whether or not a program has their device open.
class Outages {
public:
    Outages(const EventLoop& loop, const Adapters& adapters, const StateFolder& folder);

    /// Starts to watch these adapters. `devices` has a program's names for them, or is empty.
    void watch(std::span<const fabric::Adapter> adapters,
               std::span<const fabric::protocol::WantedDevice> devices = {});
    /// Reads the fabric's faults, and counts the outages that they have caused since the last call.
    void reload_faults();
    /// Records that the link has gone down `losses` more times, by itself or on a subnet manager's
    /// order.
    void update_link(std::uint64_t guid, std::uint64_t losses, bool is_down);

private:
    struct WatchedPort {
        fabric::Adapter adapter;
        std::set<std::string> names;
        fabric::OutageWatch watch{fabric::OutageWatch::Observer::daemon};
        bool is_link_down = false;
    };

    bool is_cut_by_fault(const WatchedPort& port, Time when) const;
    void advance(WatchedPort& port, Time now) const;

    const EventLoop& loop_;
    const Adapters& adapters_;
    const StateFolder& folder_;
    std::vector<fabric::Rule> faults_;
    std::map<std::uint64_t, WatchedPort> ports_;  ///< by GUID
};

}  // namespace softhca::daemon
