#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "fabric/ipc/cm_protocol.hpp"

namespace softhca::fabric::cm {

/// An id of a client.
struct Owner {
    int client = -1;  ///< its connection
    device::cm::Serial id = 0;

    // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 mistakes the ordering's 0 for one
    auto operator<=>(const Owner&) const = default;
};

/// The port spaces of all adapters. Two holders of a port meet only if they share an adapter.
class PortTable {
public:
    struct Holding {
        Owner owner;
        device::cm::Binding binding;
        std::vector<std::uint64_t> adapters;  ///< the GUIDs that it covers
        /// If it is only bound: for how long it is taken for a server that is about to listen.
        transport::Time may_listen_until = transport::at_once;
    };

    /// Those who stand in the way of `wanted`.
    std::vector<Owner> rivals(const Holding& wanted) const;
    /// An ephemeral port that is free for `wanted`, whatever port that names.
    std::optional<std::uint16_t> free_port(Holding wanted);
    /// Replaces what the owner held before.
    void put(Holding holding);

    bool holds(const Owner& owner) const { return by_owner_.contains(owner); }
    /// The owner must hold a port.
    bool holds_wildcard(const Owner& owner) const;
    /// Returns the port, if the owner listened on it.
    std::optional<transport::cm::ServicePort> release(const Owner& owner);
    /// Returns the ports on which the client listened.
    std::vector<transport::cm::ServicePort> release_all(int client);

    std::optional<Owner> listener(std::uint64_t guid, transport::cm::ServicePort port,
                                  const transport::IpAddress& address) const;
    /// qperf tells its peer the port before it listens. Only a real network's latency hides that.
    bool expects_listener(std::uint64_t guid, transport::cm::ServicePort port,
                          const transport::IpAddress& address, transport::Time now) const;

private:
    using ByPort = std::multimap<transport::cm::ServicePort, Holding>;

    ByPort by_port_;
    std::map<Owner, ByPort::iterator> by_owner_;
    std::uint32_t ephemeral_turn_ = 0;
};

}  // namespace softhca::fabric::cm
