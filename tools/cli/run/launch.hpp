#pragma once

#include <string>
#include <vector>

#include "fabric/ipc/device_view.hpp"

// The steps of starting a program that has the device.
namespace softhca::cli {

/// The line that says that a device is up.
std::string summary(const device::View::Device& device, const device::Settings& settings);

/// Here rather than in the program, so that a port which cannot start stops the command, and so
/// that its keeper has the privileges which the program may drop.
void start_ports(const device::View& view, const device::Settings& settings);

/// Returns only if it cannot, with the exit status.
int become(std::vector<std::string> program);

}  // namespace softhca::cli
