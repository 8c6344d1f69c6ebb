#pragma once

#include <memory>

#include "device/clock.hpp"
#include "device/link/network_port.hpp"

namespace softhca::device {

/// Opens UDP port 4791 of one local address, through the kernel's sockets. It sends only frames
/// whose source is that address. Throws os::Error. A forked child may destroy its copy, and nothing
/// else.
std::unique_ptr<NetworkPort> open_udp_port(const transport::IpAddress& address, Clock clock = {});

}  // namespace softhca::device
