#pragma once

#include <map>
#include <vector>

#include "daemon/core/event_loop.hpp"
#include "daemon/core/state_folder.hpp"
#include "device/random.hpp"
#include "fabric/ipc/directory.hpp"

namespace softhca::daemon {

/// The processes that have a device open, and the QP numbers that they have leased.
class Members {
public:
    /// Takes over the members of an earlier daemon, and frees the resources of those that have
    /// died.
    Members(EventLoop& loop, const StateFolder& folder, const device::RandomSource& random);

    /// `member` is the ID that an earlier daemon gave, or 0 for a new member.
    fabric::MemberId join(int connection, fabric::MemberId member);
    /// Leases a free block of QP numbers, and returns its first number.
    std::uint32_t lease(int connection);
    void disconnect(int connection);

    bool empty() const { return blocks_.empty(); }
    /// Whether a member may be alive without being connected, as after a daemon was killed.
    bool any_absent() const { return blocks_.size() > connected_.size(); }

private:
    void take_over();
    /// Polls an absent member at growing intervals, and releases it once it has died.
    void watch_absent(fabric::MemberId member, Duration interval);
    void release(fabric::MemberId member);

    EventLoop& loop_;
    const StateFolder& folder_;
    fabric::QpDirectory directory_;
    std::map<fabric::MemberId, std::vector<std::uint32_t>> blocks_;  ///< of every member
    std::map<int, fabric::MemberId> connected_;
};

}  // namespace softhca::daemon
