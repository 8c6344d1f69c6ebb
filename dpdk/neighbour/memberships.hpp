#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "dpdk/neighbour/control_message.hpp"
#include "dpdk/neighbour/rate_limiter.hpp"

namespace softhca::dpdk {

/// A host's multicast groups, and what routers and snooping switches must be told of them.
/// It speaks IGMPv2 (RFC 2236) and MLDv1 (RFC 2710), which queriers of later versions understand.
/// Like IpHost, it does no I/O.
class Memberships {
public:
    /// An unsolicited report is sent again after this long, in case it was lost.
    static constexpr std::chrono::seconds repeat_interval{1};
    /// However many queries come, a group's reports are at least this far apart.
    static constexpr std::chrono::milliseconds shortest_interval{250};

    Memberships(const MacAddress& mac, std::span<const IpAddress> addresses);

    void join(const IpAddress& group);
    /// Returns the IGMP Leave or MLD Done message, if one must be sent.
    std::optional<ControlFrame> leave(const IpAddress& group);
    bool has_joined(const IpAddress& group) const;

    /// The Ethernet addresses of all groups that the host has to hear, each once.
    std::vector<MacAddress> link_addresses() const;

    /// Makes every report due, for a link that has just come up.
    void renew();
    /// Schedules the reports that a query asks for. Returns false if the message is not
    /// a query.
    bool receive(const ControlMessage& message);
    std::vector<ControlFrame> take_due_reports(Time now);

private:
    struct Group {
        bool is_joined = false;
        bool is_solicited_node = false;  ///< the solicited-node group of one of the addresses
        bool is_queried = false;
        unsigned unsolicited_reports = 0;  ///< that are still to be sent
        Time reported = Time::min();
    };
    enum class MessageType { report, leave };

    static void schedule_reports(const IpAddress& address, Group& group);
    ControlFrame make_message(MessageType type, const IpAddress& group) const;

    MacAddress mac_;
    IpAddress igmp_source_;
    IpAddress mld_source_;
    std::map<IpAddress, Group> groups_;
};

}  // namespace softhca::dpdk
