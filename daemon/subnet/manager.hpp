#pragma once

#include "daemon/subnet/model.hpp"

// The built-in subnet manager, which lives on the switch's port 0.
namespace softhca::fabric::subnet {

/// Makes every link that is up Active and reachable, under a LID that follows from the switch's
/// port. It leaves the P_Key tables alone.
void sweep(Model& model);

/// It is always the master, so another manager stands by.
Attribute sm_info_of(const Model& model);

}  // namespace softhca::fabric::subnet
