#pragma once

#include "daemon/adapters/network_ports.hpp"
#include "daemon/subnet/subnet.hpp"
#include "device/random.hpp"

namespace softhca::daemon {

/// The parts of the daemon that both the connection manager and the MAD layer use.
struct SharedState {
    EventLoop& loop;
    const device::RandomSource& random;
    const os::Descriptor& folder;  ///< the fabric's state folder
    Server& server;
    Adapters& adapters;
    MadCounters& counters;
    NetworkPorts& ports;
    Subnet& subnet;
};

}  // namespace softhca::daemon
