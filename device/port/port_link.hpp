#pragma once

#include <memory>

#include "device/link/link.hpp"
#include "device/link/network_port.hpp"
#include "device/link/path_mtu.hpp"
#include "fabric/config/adapter.hpp"
#include "os/poller.hpp"

namespace softhca::device {

/// Starts the adapter's port. Throws an os::Error.
std::unique_ptr<Port> open_port(const Adapter& adapter);

/// The largest path MTU whose frames `port` carries.
std::uint32_t path_mtu_of(const Port& port);

// The port outlives these.
std::unique_ptr<Transmitter> transmitter_for(Port& port);
std::unique_ptr<Receiver> receiver_for(Port& port, os::Poller& poller);

}  // namespace softhca::device
