#pragma once

#include <vector>

#include "daemon/subnet/field.hpp"
#include "daemon/subnet/model.hpp"

namespace softhca::fabric::subnet {

inline constexpr std::uint8_t administration_version = 2;

/// The built-in manager's subnet administrator: ClassPortInfo, and Get and GetTable of node, port,
/// manager and path records. A table has the headers once and then all records, as RMPP takes it.
/// The request is at least one MAD long.
std::vector<std::uint8_t> administer(const Model& model, Bytes request);

}  // namespace softhca::fabric::subnet
