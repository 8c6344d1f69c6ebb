#pragma once

#include <map>
#include <set>
#include <utility>

#include "device/engine/packet_handler.hpp"
#include "fabric/membership.hpp"

namespace softhca::device {

/// The multicast groups to which this process's QPs are attached.
class Groups {
public:
    explicit Groups(const Membership& membership) : membership_(membership) {}

    /// Returns whether it is the first here to listen to that group by that port.
    bool attach(const transport::IpAddress& group, std::uint64_t port_guid, Station& station) {
        const bool is_first = !has_listener(group, port_guid);
        const std::uint32_t tag = Subscriptions::tag_of(group, port_guid);
        groups_[group].emplace(port_guid, &station);
        try {
            if (is_first) membership_.subscriptions().add(membership_.id(), tag);
        } catch (const std::exception&) {
            detach(group, port_guid, station);
            throw;
        }
        return is_first;
    }

    /// Returns whether it was the last.
    bool detach(const transport::IpAddress& group, std::uint64_t port_guid, Station& station) {
        groups_[group].erase({port_guid, &station});
        if (groups_[group].empty()) groups_.erase(group);
        if (has_listener(group, port_guid)) return false;
        membership_.subscriptions().remove(membership_.id(),
                                           Subscriptions::tag_of(group, port_guid));
        return true;
    }

    /// Delivers datagrams that the port of the adapter with this GUID has heard, or if that is 0,
    /// the adapters without a port. Returns how many were strays.
    [[gnu::noinline]] std::size_t receive(std::span<const transport::Frame> frames,
                                          std::uint64_t port_guid) const {
        std::size_t strays = 0;
        for (const transport::Frame& frame : frames) {
            const auto group = groups_.find(frame.network_header().destination);
            if (group == groups_.end()) {
                ++strays;
                continue;
            }
            for (const auto& [port, station] : group->second) {
                if (port == port_guid) station->receive({&frame, 1});
            }
        }
        return strays;
    }

private:
    using Listener = std::pair<std::uint64_t, Station*>;  ///< with its port's GUID

    bool has_listener(const transport::IpAddress& group, std::uint64_t port_guid) const {
        const auto found = groups_.find(group);
        if (found == groups_.end()) return false;
        const auto next = found->second.lower_bound({port_guid, nullptr});
        return next != found->second.end() && next->first == port_guid;
    }

    const Membership& membership_;
    std::map<transport::IpAddress, std::set<Listener>> groups_;
};

}  // namespace softhca::device
