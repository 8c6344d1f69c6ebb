#pragma once

#include "daemon/subnet/field.hpp"
#include "daemon/subnet/model.hpp"

// The PortInfo attribute, and with it the ports' state machine.
namespace softhca::fabric::subnet {

/// Without LocalPortNum, which depends on who asks.
Attribute port_info_of(const Model& model, Port port);

/// Changes nothing, and returns false, if a value is invalid or a transition illegal.
bool set_port_info(Model& model, Port port, Bytes wanted);

}  // namespace softhca::fabric::subnet
