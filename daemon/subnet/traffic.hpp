#pragma once

#include <vector>

#include "daemon/subnet/model.hpp"
#include "transport/mad/datagram.hpp"

// Moves MADs through the model. Like the model, this does no I/O, and accepts any bytes as a MAD.
namespace softhca::daemon::subnet {

/// A datagram at the node with this GUID.
struct NodeDatagram {
    std::uint64_t guid = 0;
    transport::mad::Datagram datagram;
};

/// Routes a datagram to its destination. If a subnet management agent answers it, routes the
/// response back. Returns the datagram that is then to be delivered, if any.
std::optional<NodeDatagram> transmit(Model& model, NodeDatagram sent);

/// Sends the traps that are due.
std::vector<NodeDatagram> send_traps(Model& model);

}  // namespace softhca::daemon::subnet
