#pragma once

#include <vector>

#include "daemon/subnet/model.hpp"
#include "transport/mad/datagram.hpp"

// Management datagrams in the model. Like all below it, this does no I/O and takes any bytes.
namespace softhca::fabric::subnet {

/// A datagram at the node with this GUID.
struct Parcel {
    std::uint64_t guid = 0;
    transport::mad::Datagram datagram;
};

/// Carries a datagram to its end, and the answer back if a subnet management agent gives one.
/// Returns what is then to be delivered, if anything.
std::optional<Parcel> transmit(Model& model, Parcel sent);

/// Sends the traps that are due.
std::vector<Parcel> send_traps(Model& model);

}  // namespace softhca::fabric::subnet
