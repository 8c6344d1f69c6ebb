#pragma once

#include <cstdint>
#include <set>
#include <vector>

#include "fabric/faults/rule.hpp"
#include "fabric/telemetry/stats_segment.hpp"
#include "transport/time.hpp"

// Counts how often each port has gone down, for `link_downed`. The daemon and every program may
// observe the same outage, and a program's own faults cause outages that nobody else sees. Every
// observer therefore records them in one shared file, where those that overlap count as one.
namespace softhca::fabric {

inline bool is_outage(const Condition& condition) {
    return condition.is_port_down || condition.is_removed;
}

/// One observer of one adapter's port.
class OutageWatch {
public:
    /// An outage that the daemon sees affects the whole adapter, so it counts even while a program
    /// has an outage of its own.
    enum class Observer : std::uint8_t { daemon, program };

    explicit OutageWatch(Observer observer = Observer::program) : observer_(observer) {}

    /// `when` must not decrease from call to call.
    void observe(transport::Time when, bool is_down);
    /// `at_once` before the first observe().
    transport::Time seen_until() const { return seen_until_; }

    /// Records what it has seen, and keeps an outage open until a later call or release(). If the
    /// file cannot be opened, a later call tries again. `folder` is the fabric's state folder.
    void publish(const os::Descriptor& folder, const Adapter& adapter);
    /// For an observer that will not be told when the outage ends.
    void release() { hold_ = {}; }

private:
    Observer observer_;
    bool is_down_ = false;
    bool has_joined_ = false;     ///< its latest outage began while another observer had one
    bool has_recovered_ = false;  ///< since the last publish()
    std::vector<transport::Time> begun_at_;  ///< likewise
    transport::Time seen_until_ = transport::at_once;
    os::Descriptor hold_;  ///< the file, locked while an outage is open
};

/// For the daemon: makes the file, unless it is there.
void create_outage_file(const os::Descriptor& folder);

/// A record with `link_downed` for each port that has been down.
std::vector<PortRecord> read_outages(const os::Descriptor& folder);
/// The GUIDs of the ports that the daemon sees down now.
std::set<std::uint64_t> ports_down(const os::Descriptor& folder);

}  // namespace softhca::fabric
