#pragma once

#include <memory>

#include "device/clock.hpp"
#include "device/link/link.hpp"
#include "device/link/network_port.hpp"
#include "device/link/path_mtu.hpp"
#include "device/link/udp/socket_group.hpp"
#include "fabric/config/adapter.hpp"
#include "os/poller.hpp"

namespace softhca::device {

/// Opens the adapter's UDP or DPDK port. Throws os::Error.
std::unique_ptr<NetworkPort> open_port(const fabric::Adapter& adapter, Clock clock = {});
/// Opens a UDP port on the first socket of a group.
std::unique_ptr<NetworkPort> open_port(const SocketGroup& sockets, Clock clock);

// These give a port the interface of a link. The port must outlive them.
std::unique_ptr<Transmitter> transmitter_for(NetworkPort& port);
std::unique_ptr<Receiver> receiver_for(NetworkPort& port, os::Poller& poller);

}  // namespace softhca::device
