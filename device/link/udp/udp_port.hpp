#pragma once

#include <memory>

#include "device/clock.hpp"
#include "device/link/network_port.hpp"
#include "device/link/udp/sockets.hpp"

namespace softhca::device {

/// Opens UDP port 4791 of one local address, through the kernel's sockets. It sends only frames
/// whose source is that address. Throws os::Error. A forked child may destroy its copy, and nothing
/// else.
std::unique_ptr<NetworkPort> open_udp_port(const transport::IpAddress& address, Clock clock = {});
/// The same on a socket that is already bound to the port.
std::unique_ptr<NetworkPort> open_udp_port(const LocalAddress& local, os::Descriptor socket,
                                           Clock clock);
/// The same on a socket that the port's keeper has lent, and whose drops the keeper counts.
std::unique_ptr<NetworkPort> borrow_udp_port(const LocalAddress& local, os::Descriptor socket,
                                             Clock clock);

}  // namespace softhca::device
