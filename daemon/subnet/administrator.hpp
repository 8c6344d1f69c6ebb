#pragma once

#include <vector>

#include "daemon/subnet/model.hpp"

namespace softhca::daemon::subnet {

inline constexpr std::uint8_t administration_version = 2;

/// The subnet administrator (SA) of the built-in manager. It answers ClassPortInfo, and Get and
/// GetTable for NodeRecord, PortInfoRecord, SMInfoRecord and PathRecord. A table has the headers
/// once and then all records, ready for RMPP. The request is at least one MAD long.
std::vector<std::uint8_t> administer(const Model& model, Bytes request);

}  // namespace softhca::daemon::subnet
