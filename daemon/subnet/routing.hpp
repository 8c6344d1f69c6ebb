#pragma once

#include <optional>

#include "daemon/subnet/model.hpp"
#include "transport/mad/datagram.hpp"

namespace softhca::daemon::subnet {

/// A node, and the number of the port by which a datagram has entered it.
struct Arrival {
    Node node = the_switch;
    std::size_t port = 0;
};

/// Whether the datagram's QPs suit its class, and the hop pointer of a directed route is at its
/// start. That is 0 on the way out and the hop count plus 1 on the way back (C14-9:1 and C14-13:1,
/// as Linux's smi.c numbers the rules).
bool is_well_formed(const transport::mad::Datagram& datagram);

/// Finds where a datagram arrives, by LID or by directed route. It sets the source LID, hop pointer
/// and return path to their values on arrival. Empty if the datagram is lost on the way.
std::optional<Arrival> route_datagram(const Model& model, Node from,
                                      transport::mad::Datagram& datagram);

}  // namespace softhca::daemon::subnet
