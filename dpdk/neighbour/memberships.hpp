#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "dpdk/neighbour/control_message.hpp"
#include "dpdk/neighbour/rate_limiter.hpp"

namespace softhca::dpdk {

/// A station's multicast groups, and what routers and snooping switches must be told of them.
/// It speaks IGMPv2 (RFC 2236) and MLDv1 (RFC 2710), which queriers of later versions understand.
/// Like Station, it does no I/O.
class Memberships {
public:
    /// A report that nobody asked for is sent again after this long, in case it was lost.
    static constexpr std::chrono::seconds repeat_pause{1};
    /// However many queries come, a group's reports are this far apart.
    static constexpr std::chrono::milliseconds shortest_pause{250};

    Memberships(const MacAddress& mac, std::span<const IpAddress> addresses);

    void join(const IpAddress& group);
    /// Returns the farewell, if one is due.
    std::optional<ControlFrame> leave(const IpAddress& group);
    bool has_joined(const IpAddress& group) const;

    /// Makes every report due, for a link that has just come up.
    void renew();
    /// Makes due the reports that a query asks for. Returns false if it is no query.
    bool hear(const ControlMessage& message);
    std::vector<ControlFrame> take_due_reports(Time now);

private:
    struct Group {
        bool is_joined = false;
        bool serves_discovery = false;  ///< solicitations for one of our addresses come to it
        bool is_asked_for = false;
        unsigned unasked_reports = 0;  ///< that are still to be sent
        Time reported = Time::min();
    };
    enum class News { member, leaving };

    static void introduce(const IpAddress& address, Group& group);
    ControlFrame tell(News news, const IpAddress& group) const;

    MacAddress mac_;
    IpAddress igmp_source_;
    IpAddress mld_source_;
    std::map<IpAddress, Group> groups_;
};

}  // namespace softhca::dpdk
