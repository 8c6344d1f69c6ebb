#pragma once

#include "daemon/subnet/model.hpp"

// The PortInfo attribute, and with it the ports' state machine.
namespace softhca::daemon::subnet {

/// The caller fills in LocalPortNum, which depends on who asks.
Attribute port_info_of(const Model& model, LinkEnd port);

/// Changes nothing, and returns false, if a value is invalid or a transition illegal.
bool set_port_info(Model& model, LinkEnd port, Bytes wanted);

}  // namespace softhca::daemon::subnet
