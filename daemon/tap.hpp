#pragma once

#include <vector>

#include "daemon/router/program_filter.hpp"
#include "daemon/tally.hpp"
#include "fabric/ipc/directory.hpp"

namespace softhca::fabric {

/// Puts the management datagrams that the daemon carries under faults, and in captures.
class Tap {
public:
    /// Faults take the frames of no program for those of a QP of this `type`.
    Tap(EventLoop& loop, const os::Descriptor& folder, device::QpType type);

    /// Until some program has a capture or a fault, frames are not looked at.
    void switch_on() { is_on_ = true; }
    /// Reads the fabric's faults if they have changed. False if frames need not pass().
    bool catch_up();
    /// Call catch_up() first. `owner` is null for a frame of no program.
    Passage pass(Program* owner, const device::Adapter& adapter, Transit& transit);

    /// `log` is the file of the TestLog that the program has sent. It also learns what befalls the
    /// frames of no program, such as the answers of the performance agent.
    void log_strikes(Program& program, os::Descriptor log);

    bool is_removed(Program& program, const device::Adapter& adapter);

private:
    const os::Descriptor& folder_;
    device::Directory directory_;
    Tally hits_;
    bool is_on_ = false;
    std::vector<device::Rule> fabric_rules_;
    std::uint64_t edition_ = 0;  ///< the directory's news when they were read, plus 1
    Program nobody_;
};

}  // namespace softhca::fabric
