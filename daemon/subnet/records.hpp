#pragma once

#include <optional>
#include <vector>

#include "daemon/subnet/field.hpp"
#include "daemon/subnet/model.hpp"

// The records that the subnet administrator has.
namespace softhca::fabric::subnet {

struct Query {
    Bytes wanted;                  ///< a record
    std::uint64_t components = 0;  ///< a bit for each of its fields that counts

    bool has(std::size_t component) const { return (components >> component & 1) != 0; }
};

/// Each is padded to a multiple of 8 bytes.
using Record = std::vector<std::uint8_t>;
/// Empty if the query has a component that cannot be searched by.
using Records = std::optional<std::vector<Record>>;

Records node_records(const Model& model, const Query& query);
Records port_records(const Model& model, const Query& query);
Records manager_records(const Model& model, const Query& query);
Records path_records(const Model& model, const Query& query);

}  // namespace softhca::fabric::subnet
