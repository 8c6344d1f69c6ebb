#pragma once

#include <map>
#include <set>
#include <span>
#include <string>

#include "daemon/adapters/adapters.hpp"
#include "daemon/core/state_folder.hpp"
#include "fabric/faults/rule.hpp"
#include "fabric/telemetry/outages.hpp"

namespace softhca::fabric {

/// Counts the times that the ports in use go down, whether or not a program has their device open.
class Outages {
public:
    Outages(const Adapters& adapters, const StateFolder& folder);

    /// `devices` has a program's names for them, or is empty.
    void watch(std::span<const device::Adapter> adapters,
               std::span<const device::protocol::WantedDevice> devices = {});
    /// Follows the fabric's list of faults from the last call until now.
    void review_faults();
    /// The link has been lost `losses` more times, by its carrier or by a manager's order.
    void note_link(std::uint64_t guid, std::uint64_t losses, bool is_down);

private:
    struct Port {
        device::Adapter adapter;
        std::set<std::string> names;
        device::OutageWatch watch{device::OutageWatch::Observer::daemon};
        bool is_link_down = false;
    };

    bool is_cut_by_fault(const Port& port, transport::Time when) const;
    void catch_up(Port& port, transport::Time now) const;

    const Adapters& adapters_;
    const StateFolder& folder_;
    std::vector<device::Rule> faults_;
    std::map<std::uint64_t, Port> ports_;  ///< by GUID
};

}  // namespace softhca::fabric
