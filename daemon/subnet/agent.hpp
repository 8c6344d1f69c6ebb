#pragma once

#include <optional>

#include "daemon/subnet/attributes.hpp"
#include "daemon/subnet/routing.hpp"

// The subnet management agents (SMAs) of the adapters and the switch.
namespace softhca::daemon::subnet {

/// Whether an SMP is for the node's SMA, and not for a subnet manager or another program there.
bool is_for_agent(Node node, const transport::mad::MadBytes& request);

/// Carries out the SMP. Empty if it gets no response.
std::optional<transport::mad::MadBytes> answer_smp(Model& model, Arrival at,
                                                   const transport::mad::MadBytes& request);

/// The node's pending trap, addressed to its manager.
transport::mad::Datagram trap_of(const Model& model, Node node);

/// The NodeInfo attribute. The caller fills in LocalPortNum, which depends on who asks.
Attribute node_info_of(const Model& model, Node node);

}  // namespace softhca::daemon::subnet
