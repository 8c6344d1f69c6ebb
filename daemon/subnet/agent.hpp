#pragma once

#include <optional>

#include "daemon/subnet/attributes.hpp"
#include "daemon/subnet/routing.hpp"

// The subnet management agents of the adapters and the switch.
namespace softhca::fabric::subnet {

/// Whether an SMP is the agent's, and not for a manager or another program on that node.
bool is_for_agent(Node node, const transport::mad::MadBytes& request);

/// Empty if the SMP is to have no answer.
std::optional<transport::mad::MadBytes> answer_smp(Model& model, Arrival at,
                                                   const transport::mad::MadBytes& request);

/// The node's pending trap, addressed to its manager.
transport::mad::Datagram trap_of(const Model& model, Node node);

/// Without LocalPortNum, which depends on who asks.
Attribute node_info_of(const Model& model, Node node);

}  // namespace softhca::fabric::subnet
