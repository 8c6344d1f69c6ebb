#include "daemon/cm/bind_table.hpp"

#include <algorithm>

namespace softhca::fabric::cm {
namespace {

using device::cm::Binding;

constexpr std::uint32_t first_ephemeral_port = 32768;
constexpr std::uint32_t ephemeral_ports = 28232;

transport::cm::ServicePort port_of(const Binding& binding) {
    return {binding.space, binding.address.port};
}

bool covers(const Binding& binding, const transport::IpAddress& address) {
    const transport::IpAddress& own = binding.address.ip;
    if (!own.is_unspecified()) return own == address;
    return own.is_v4() == address.is_v4() || binding.is_family_only == 0;
}

bool covers(const PortTable::Holding& holding, std::uint64_t guid,
            const transport::IpAddress& address) {
    return covers(holding.binding, address) && std::ranges::count(holding.adapters, guid) != 0;
}

bool collide(const Binding& one, const Binding& other) {
    const auto shares = [](const Binding& binding) {
        return binding.reuses_address != 0 && binding.is_listening == 0;
    };
    if (shares(one) && shares(other)) return false;
    const transport::IpAddress& ip = one.address.ip;
    const transport::IpAddress& other_ip = other.address.ip;
    if (one.is_family_only != 0 && other.is_family_only != 0 && ip.is_v4() != other_ip.is_v4())
        return false;
    return ip.is_unspecified() || other_ip.is_unspecified() || ip == other_ip;
}

}  // namespace

std::vector<Owner> PortTable::rivals(const Holding& wanted) const {
    std::vector<Owner> found;
    for (auto [next, end] = by_port_.equal_range(port_of(wanted.binding)); next != end; ++next) {
        const Holding& held = next->second;
        const bool shares_adapter =
            std::ranges::find_first_of(held.adapters, wanted.adapters) != held.adapters.end();
        if (held.owner != wanted.owner && shares_adapter && collide(held.binding, wanted.binding)) {
            found.push_back(held.owner);
        }
    }
    return found;
}

bool PortTable::holds_wildcard(const Owner& owner) const {
    return by_owner_.at(owner)->second.binding.address.ip.is_unspecified();
}

std::optional<std::uint16_t> PortTable::free_port(Holding wanted) {
    wanted.binding.reuses_address = 0;
    for (std::uint32_t tried = 0; tried < ephemeral_ports; ++tried) {
        ephemeral_turn_ = (ephemeral_turn_ + 1) % ephemeral_ports;
        const auto port = static_cast<std::uint16_t>(first_ephemeral_port + ephemeral_turn_);
        wanted.binding.address.port = port;
        if (rivals(wanted).empty()) return port;
    }
    return std::nullopt;
}

void PortTable::put(Holding holding) {
    const Owner owner = holding.owner;
    const transport::cm::ServicePort port = port_of(holding.binding);
    release(owner);
    by_owner_[owner] = by_port_.emplace(port, std::move(holding));
}

std::optional<transport::cm::ServicePort> PortTable::release(const Owner& owner) {
    const auto place = by_owner_.extract(owner);
    if (!place) return std::nullopt;
    const auto held = by_port_.extract(place.mapped());
    if (held.mapped().binding.is_listening == 0) return std::nullopt;
    return held.key();
}

std::vector<transport::cm::ServicePort> PortTable::release_all(int client) {
    std::vector<transport::cm::ServicePort> listened_on;
    auto next = by_owner_.lower_bound({client, 0});
    while (next != by_owner_.end() && next->first.client == client) {
        const auto& [port, held] = *next->second;
        if (held.binding.is_listening != 0) listened_on.push_back(port);
        by_port_.erase(next->second);
        next = by_owner_.erase(next);
    }
    return listened_on;
}

std::optional<Owner> PortTable::listener(std::uint64_t guid, transport::cm::ServicePort port,
                                         const transport::IpAddress& address) const {
    for (auto [next, end] = by_port_.equal_range(port); next != end; ++next) {
        const Holding& held = next->second;
        if (held.binding.is_listening != 0 && covers(held, guid, address)) return held.owner;
    }
    return std::nullopt;
}

bool PortTable::expects_listener(std::uint64_t guid, transport::cm::ServicePort port,
                                 const transport::IpAddress& address, transport::Time now) const {
    const auto [first, end] = by_port_.equal_range(port);
    return std::any_of(first, end, [&](const auto& entry) {
        return now < entry.second.may_listen_until && covers(entry.second, guid, address);
    });
}

}  // namespace softhca::fabric::cm
