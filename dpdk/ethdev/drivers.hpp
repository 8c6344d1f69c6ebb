#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "device/link/network_port.hpp"
#include "dpdk/ethdev/ethdev.hpp"
#include "dpdk/ethdev/settings.hpp"

// Opens an Ethdev. Each kind of driver needs its own defaults, workarounds and error messages.
namespace softhca::dpdk {

/// Starts EAL if need be, and then the port. Call it only within run_control_path().
std::unique_ptr<Ethdev> open_ethdev(const PortSettings& settings,
                                    const device::PortOptions& options);

std::unique_ptr<Ethdev> open_af_packet(const PortSettings& settings,
                                       std::span<const transport::IpAddress> addresses);
std::unique_ptr<Ethdev> open_af_xdp(const PortSettings& settings,
                                    std::span<const transport::IpAddress> addresses);
std::unique_ptr<Ethdev> open_memif(const PortSettings& settings);

bool is_pci_address(const std::string& name);
bool is_vmbus_id(const std::string& name);
// These two start EAL too, which must be told of the device.
std::unique_ptr<Ethdev> open_pci(PortSettings settings, const std::string& eal_arguments);
std::unique_ptr<Ethdev> open_vmbus(const PortSettings& settings, const std::string& eal_arguments);

}  // namespace softhca::dpdk
