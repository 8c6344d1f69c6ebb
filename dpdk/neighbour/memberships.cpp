#include "dpdk/neighbour/memberships.hpp"

#include <array>
#include <set>

#include "dpdk/neighbour/neighbour_message.hpp"

namespace softhca::dpdk {
namespace {

/// IGMP and MLD differ only in these.
struct GroupProtocol {
    ControlMessage::Protocol protocol;
    std::uint8_t query, report, leave;
    std::size_t group_offset;
    IpAddress all_hosts, all_routers;
};

constexpr IpAddress ipv4(std::uint8_t a, std::uint8_t b, std::uint8_t c, std::uint8_t d) {
    return {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, a, b, c, d}};
}

constexpr GroupProtocol igmp{.protocol = ControlMessage::Protocol::igmp,
                             .query = 0x11,
                             .report = 0x16,
                             .leave = 0x17,
                             .group_offset = 4,
                             .all_hosts = ipv4(224, 0, 0, 1),
                             .all_routers = ipv4(224, 0, 0, 2)};
constexpr GroupProtocol mld{.protocol = ControlMessage::Protocol::icmpv6,
                            .query = 130,
                            .report = 131,
                            .leave = 132,
                            .group_offset = 8,
                            .all_hosts = all_nodes,
                            .all_routers = {{0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2}}};

const GroupProtocol& protocol_for(const IpAddress& address) {
    return address.is_v4() ? igmp : mld;
}

/// The all-hosts group is never reported, and nor are IPv6 groups of scopes 0 and 1, whose traffic
/// stays in the host.
bool is_reported(const IpAddress& group) {
    return group != protocol_for(group).all_hosts && (group.is_v4() || (group.bytes[1] & 0xf) > 1);
}

}  // namespace

Memberships::Memberships(const MacAddress& mac, std::span<const IpAddress> addresses)
    : mac_(mac), igmp_source_(ipv4(0, 0, 0, 0)) {
    for (const IpAddress& address : addresses) {
        if (address.is_v4()) {
            igmp_source_ = address;
        } else {
            if (address.is_link_local()) mld_source_ = address;
            groups_[solicited_node_group(address)].is_solicited_node = true;
        }
    }
}

void Memberships::join(const IpAddress& group) {
    Group& state = groups_[group];
    state.is_joined = true;
    schedule_reports(group, state);
}

std::optional<ControlFrame> Memberships::leave(const IpAddress& group) {
    const auto found = groups_.find(group);
    if (found == groups_.end()) return {};
    found->second.is_joined = false;
    if (found->second.is_solicited_node) return {};
    groups_.erase(found);
    if (!is_reported(group)) return {};
    return make_message(MessageType::leave, group);
}

bool Memberships::has_joined(const IpAddress& group) const {
    const auto found = groups_.find(group);
    return found != groups_.end() && found->second.is_joined;
}

std::vector<MacAddress> Memberships::link_addresses() const {
    using transport::multicast_mac;
    // Queries go to all hosts, and so do IPv6's announcements.
    std::set addresses{multicast_mac(igmp.all_hosts), multicast_mac(mld.all_hosts)};
    for (const auto& [address, group] : groups_) addresses.insert(multicast_mac(address));
    return {addresses.begin(), addresses.end()};
}

void Memberships::renew() {
    for (auto& [address, group] : groups_) schedule_reports(address, group);
}

bool Memberships::receive(const ControlMessage& message) {
    const GroupProtocol& rules = protocol_for(message.destination);
    const std::size_t size = message.destination.raw().size();
    if (!message.is(rules.protocol, rules.query)) return false;
    if (message.hop_limit != 1 || message.body.size() < rules.group_offset + size) return false;

    const auto subject = IpAddress::from(message.body.subspan(rules.group_offset, size));
    const bool is_general = subject.is_unspecified();
    for (auto& [address, group] : groups_) {
        const bool is_meant = is_general ? &protocol_for(address) == &rules : address == subject;
        if (is_meant && is_reported(address)) group.is_queried = true;
    }
    return true;
}

// Another member's report does not suppress this host's, since a snooping switch needs one from
// each of its ports.
std::vector<ControlFrame> Memberships::take_due_reports(Time now) {
    std::vector<ControlFrame> reports;
    for (auto& [address, group] : groups_) {
        if (group.unsolicited_reports > 0 && now >= group.reported + repeat_interval) {
            --group.unsolicited_reports;
        } else if (!group.is_queried || now < group.reported + shortest_interval) {
            continue;
        }
        group.is_queried = false;
        group.reported = now;
        reports.push_back(make_message(MessageType::report, address));
    }
    return reports;
}

void Memberships::schedule_reports(const IpAddress& address, Group& group) {
    if (!is_reported(address)) return;
    group.unsolicited_reports = 2;
    group.reported = Time::min();
}

ControlFrame Memberships::make_message(MessageType type, const IpAddress& group) const {
    const GroupProtocol& rules = protocol_for(group);
    const bool is_report = type == MessageType::report;
    const std::array<std::uint8_t, 8> head{is_report ? rules.report : rules.leave};
    const auto body = concatenate({Bytes(head).first(rules.group_offset), group.raw()});
    const ControlMessage message{.source_mac = mac_,
                                 .source = group.is_v4() ? igmp_source_ : mld_source_,
                                 .destination = is_report ? group : rules.all_routers,
                                 .protocol = rules.protocol,
                                 .hop_limit = 1,
                                 .body = body,
                                 .router_alert = true};
    return message.frame();
}

}  // namespace softhca::dpdk
