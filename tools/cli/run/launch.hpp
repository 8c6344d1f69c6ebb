#pragma once

#include <string>
#include <vector>

#include "fabric/ipc/device_view.hpp"

// The steps of starting a program that has the device.
namespace softhca::cli {

/// Returns the line that says that a device is up.
std::string describe_device(const fabric::DeviceView::Device& device,
                            const fabric::Settings& settings);

/// Starts the keepers of the network ports. The command does this rather than the program, so that
/// a port which cannot start stops the command, and so that a keeper has the privileges which the
/// program may drop.
void start_ports(const fabric::DeviceView& view, const fabric::Settings& settings);

/// Replaces this process by the program. If that fails, it prints why and returns the exit status.
int exec_program(std::vector<std::string> program);

}  // namespace softhca::cli
