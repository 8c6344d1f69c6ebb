#pragma once

#include "daemon/subnet/model.hpp"

// The built-in subnet manager, which lives on the switch's port 0.
namespace softhca::daemon::subnet {

/// Sets every link that is up to Active, and gives its adapter the LID of its switch port's number
/// plus 1. The P_Key tables stay as they are.
void sweep(Model& model);

/// The SMInfo attribute. The built-in manager is always the master, so any other one stands by.
Attribute sm_info_of(const Model& model);

}  // namespace softhca::daemon::subnet
