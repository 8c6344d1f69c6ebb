#pragma once

#include <cstddef>
#include <optional>

#include "device/link/network_port.hpp"
#include "dpdk/ethdev/devargs.hpp"
#include "dpdk/ethdev/vlan.hpp"
#include "dpdk/neighbour/routing_table.hpp"

namespace softhca::dpdk {

/// The DEVICE of `--link dpdk:DEVICE`, split into softhca's own arguments and the driver's.
struct PortSettings {
    /// Throws if one of softhca's arguments is invalid.
    explicit PortSettings(const device::PortOptions& options);

    Devargs device;
    std::optional<std::size_t> mtu;  ///< at most the largest RoCE frame
    Vlan vlan;
    bool is_poll_mode;  ///< idle=poll, as against idle=sleep
    RoutingTable routes;
};

}  // namespace softhca::dpdk
