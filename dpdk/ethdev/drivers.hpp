#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "device/link/port.hpp"
#include "dpdk/ethdev/ethdev.hpp"

// Each kind of driver has its own defaults, faults and reasons not to start.
namespace softhca::dpdk {

/// Starts EAL if need be, and then the port. Only for run_control_path().
std::unique_ptr<Ethdev> open_ethdev(const device::PortOptions& options);

/// The port's MTU is at most `mtu`.
std::unique_ptr<Ethdev> open_af_packet(DeviceName device, std::size_t mtu,
                                       std::span<const transport::IpAddress> addresses);
std::unique_ptr<Ethdev> open_memif(DeviceName device, std::size_t mtu);

}  // namespace softhca::dpdk
