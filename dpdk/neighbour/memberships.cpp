#include "dpdk/neighbour/memberships.hpp"

#include <array>

#include "dpdk/neighbour/neighbour_message.hpp"

namespace softhca::dpdk {
namespace {

/// IGMP and MLD differ only in these.
struct Dialect {
    ControlMessage::Protocol protocol;
    std::uint8_t query, report, leave;
    std::size_t group_offset;
    IpAddress all_hosts, all_routers;
};

constexpr IpAddress ipv4(std::uint8_t a, std::uint8_t b, std::uint8_t c, std::uint8_t d) {
    return {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, a, b, c, d}};
}

constexpr Dialect igmp{.protocol = ControlMessage::Protocol::igmp,
                       .query = 0x11,
                       .report = 0x16,
                       .leave = 0x17,
                       .group_offset = 4,
                       .all_hosts = ipv4(224, 0, 0, 1),
                       .all_routers = ipv4(224, 0, 0, 2)};
constexpr Dialect mld{.protocol = ControlMessage::Protocol::icmpv6,
                      .query = 130,
                      .report = 131,
                      .leave = 132,
                      .group_offset = 8,
                      .all_hosts = all_nodes,
                      .all_routers = {{0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2}}};

const Dialect& dialect_of(const IpAddress& address) {
    return address.is_v4() ? igmp : mld;
}

/// Everybody is in one group, and those of IPv6's scopes 0 and 1 never leave the host.
bool is_reported(const IpAddress& group) {
    return group != dialect_of(group).all_hosts && (group.is_v4() || (group.bytes[1] & 0xf) > 1);
}

}  // namespace

Memberships::Memberships(const MacAddress& mac, std::span<const IpAddress> addresses)
    : mac_(mac), igmp_source_(ipv4(0, 0, 0, 0)) {
    for (const IpAddress& address : addresses) {
        if (address.is_v4()) {
            igmp_source_ = address;
        } else {
            if (address.is_link_local()) mld_source_ = address;
            groups_[solicited_node_group(address)].serves_discovery = true;
        }
    }
}

void Memberships::join(const IpAddress& group) {
    Group& state = groups_[group];
    state.is_joined = true;
    introduce(group, state);
}

std::optional<ControlFrame> Memberships::leave(const IpAddress& group) {
    const auto found = groups_.find(group);
    if (found == groups_.end()) return {};
    found->second.is_joined = false;
    if (found->second.serves_discovery) return {};
    groups_.erase(found);
    if (!is_reported(group)) return {};
    return tell(News::leaving, group);
}

bool Memberships::has_joined(const IpAddress& group) const {
    const auto found = groups_.find(group);
    return found != groups_.end() && found->second.is_joined;
}

void Memberships::renew() {
    for (auto& [address, group] : groups_) introduce(address, group);
}

bool Memberships::hear(const ControlMessage& message) {
    const Dialect& dialect = dialect_of(message.destination);
    const std::size_t size = message.destination.raw().size();
    if (!message.is(dialect.protocol, dialect.query)) return false;
    if (message.hop_limit != 1 || message.body.size() < dialect.group_offset + size) return false;

    const auto subject = IpAddress::from(message.body.subspan(dialect.group_offset, size));
    const bool is_general = subject.is_unspecified();
    for (auto& [address, group] : groups_) {
        const bool is_meant = is_general ? &dialect_of(address) == &dialect : address == subject;
        if (is_meant && is_reported(address)) group.is_asked_for = true;
    }
    return true;
}

// Another member's report never stands in for ours: a switch must hear from each of its ports.
std::vector<ControlFrame> Memberships::take_due_reports(Time now) {
    std::vector<ControlFrame> reports;
    for (auto& [address, group] : groups_) {
        if (group.unasked_reports > 0 && now >= group.reported + repeat_pause) {
            --group.unasked_reports;
        } else if (!group.is_asked_for || now < group.reported + shortest_pause) {
            continue;
        }
        group.is_asked_for = false;
        group.reported = now;
        reports.push_back(tell(News::member, address));
    }
    return reports;
}

void Memberships::introduce(const IpAddress& address, Group& group) {
    if (!is_reported(address)) return;
    group.unasked_reports = 2;
    group.reported = Time::min();
}

ControlFrame Memberships::tell(News news, const IpAddress& group) const {
    const Dialect& dialect = dialect_of(group);
    const bool stays = news == News::member;
    const std::array<std::uint8_t, 8> head{stays ? dialect.report : dialect.leave};
    const auto body = concatenate({Bytes(head).first(dialect.group_offset), group.raw()});
    const ControlMessage message{.source_mac = mac_,
                                 .source = group.is_v4() ? igmp_source_ : mld_source_,
                                 .destination = stays ? group : dialect.all_routers,
                                 .protocol = dialect.protocol,
                                 .hop_limit = 1,
                                 .body = body,
                                 .alerts_routers = true};
    return message.frame();
}

}  // namespace softhca::dpdk
