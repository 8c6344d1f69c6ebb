#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "dpdk/ethdev/ethdev.hpp"
#include "dpdk/ethdev/settings.hpp"

// A port on a NIC that the kernel has handed over, whatever its bus.
namespace softhca::dpdk {

/// The kernel's driver that holds the NIC for DPDK.
enum class Binding { vfio, uio };

/// EAL has been started for this device.
std::unique_ptr<Ethdev> open_hardware(const PortSettings& settings, Binding binding);

// Each of these throws an error that says how to get what is missing.
void require_access(const std::filesystem::path& node, const std::string& advice);
void require_physical_addresses();
/// `folder` is the device's in sysfs.
void require_uio_access(const std::filesystem::path& folder);

}  // namespace softhca::dpdk
