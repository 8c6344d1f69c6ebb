#pragma once

#include <vector>

#include "device/wait_facts.hpp"
#include "fabric/membership.hpp"

namespace softhca::device {

/// Says what the process has waited for from `before` until `now`, in the order of the kinds. Only
/// the first few of each kind are given.
std::vector<fabric::Wait> diagnose_waits(const Facts& before, const Facts& now,
                                         const fabric::Membership& fabric);

}  // namespace softhca::device
