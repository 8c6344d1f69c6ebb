#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "daemon/adapters/adapters.hpp"
#include "fabric/ipc/cm_protocol.hpp"

namespace softhca::fabric::cm {

/// What IP addresses mean to one client: which adapter answers for each, and how to get there.
class Viewpoint {
public:
    using IpAddress = transport::IpAddress;
    using Predicate = std::function<bool(const device::Adapter&)>;

    struct Resolution {
        const device::Adapter* local;
        const device::Adapter* remote;  ///< null beyond a port; good until the adapters change
        IpAddress source;
        device::cm::Route route;  ///< without its MTU
    };

    explicit Viewpoint(const device::cm::Attach& request);

    const std::vector<device::Adapter>& adapters() const { return adapters_; }
    /// The client's own adapter that answers for `address`, or null.
    const device::Adapter* holder_of(const IpAddress& address) const;
    /// Whether the client's network namespace has the address.
    bool is_local(const IpAddress& address) const;

    /// `source` is unspecified, or has a holder. Empty if there is no way. A removed adapter is the
    /// last choice.
    std::optional<Resolution> resolve(const Adapters& fabric, IpAddress source,
                                      device::cm::SocketAddress destination,
                                      const Predicate& is_removed) const;

private:
    const device::Adapter* find_remote(const Adapters& fabric, const IpAddress& address) const;
    const device::Adapter& nearest_to(const IpAddress& address, const Predicate& is_removed) const;

    std::vector<device::Adapter> adapters_;
    std::vector<IpAddress> local_addresses_;
    std::uint64_t network_namespace_;
};

}  // namespace softhca::fabric::cm
