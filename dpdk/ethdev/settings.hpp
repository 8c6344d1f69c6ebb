#pragma once

#include <cstddef>
#include <optional>

#include "device/link/network_port.hpp"
#include "dpdk/ethdev/devargs.hpp"
#include "dpdk/ethdev/vlan.hpp"
#include "dpdk/neighbour/routing_table.hpp"

namespace softhca::dpdk {

/// DEVICE, with the arguments that are ours and no driver's taken out of it.
struct Settings {
    /// Throws if one of them is wrong.
    explicit Settings(const device::PortOptions& options);

    DeviceName device;
    std::optional<std::size_t> mtu;  ///< at most the largest RoCE frame
    Vlan vlan;
    Subnet subnet;
};

}  // namespace softhca::dpdk
