#pragma once

#include <ifaddrs.h>

#include "fabric/ipc/device_view.hpp"

namespace softhca::provider {

/// Makes a list from getifaddrs agree with the devices' GID tables and with sysfs.
///
/// The list may then end in entries that we own. That is safe, since freeifaddrs frees one block
/// and follows no links.
void add_devices_to(ifaddrs* list, const fabric::DeviceView& view);

}  // namespace softhca::provider
