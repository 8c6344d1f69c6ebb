#pragma once

#include <optional>

#include "daemon/subnet/model.hpp"
#include "transport/mad/datagram.hpp"

namespace softhca::fabric::subnet {

/// A node, and the port of its own by which a datagram has come in.
struct Arrival {
    Node node = the_switch;
    std::size_t port = 0;
};

/// Whether its class suits its QPs, and a directed route is at its start.
bool is_well_formed(const transport::mad::Datagram& datagram);

/// Takes a datagram to its end, by LID or by directed route, and leaves its source LID, hop
/// pointer and return path as they are there. Empty if it is lost on the way.
std::optional<Arrival> carry(const Model& model, Node from, transport::mad::Datagram& datagram);

}  // namespace softhca::fabric::subnet
