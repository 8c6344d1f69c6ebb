#pragma once

#include <map>
#include <vector>

#include "daemon/core/event_loop.hpp"
#include "daemon/core/state_folder.hpp"
#include "fabric/ipc/directory.hpp"

namespace softhca::fabric {

/// The processes that have a device open, and the QP numbers that they have leased.
class Members {
public:
    /// Takes over from an earlier daemon, and frees what belonged to those who died meanwhile.
    Members(EventLoop& loop, const StateFolder& folder);

    /// `member` is 0 for a newcomer.
    device::MemberId join(int connection, device::MemberId member);
    /// The first QP number of a free block.
    std::uint32_t lease(int connection);
    void disconnect(int connection);

    bool empty() const { return blocks_.empty(); }
    /// Whether one may be alive that is not connected, as after a daemon was killed.
    bool any_absent() const { return blocks_.size() > connected_.size(); }

private:
    void take_over();
    /// Releases an absent member once it has died, unless it comes back first.
    void watch_absent(device::MemberId member, EventLoop::Clock::duration pause);
    void release(device::MemberId member);

    EventLoop& loop_;
    const StateFolder& folder_;
    device::Directory directory_;
    std::map<device::MemberId, std::vector<std::uint32_t>> blocks_;  ///< of every member
    std::map<int, device::MemberId> connected_;
};

}  // namespace softhca::fabric
