#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "device/link/network_port.hpp"
#include "dpdk/ethdev/ethdev.hpp"
#include "dpdk/ethdev/settings.hpp"

// Each kind of driver has its own defaults, faults and reasons not to start.
namespace softhca::dpdk {

/// Starts EAL if need be, and then the port. Only for run_control_path().
std::unique_ptr<Ethdev> open_ethdev(const Settings& settings, const device::PortOptions& options);

std::unique_ptr<Ethdev> open_af_packet(const Settings& settings,
                                       std::span<const transport::IpAddress> addresses);
std::unique_ptr<Ethdev> open_memif(const Settings& settings);

bool is_pci_address(const std::string& name);
/// Starts EAL too, which must be told of the device.
std::unique_ptr<Ethdev> open_pci(Settings settings, const std::string& eal_arguments);

}  // namespace softhca::dpdk
