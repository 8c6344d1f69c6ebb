#pragma once

#include <optional>
#include <vector>

#include "daemon/subnet/model.hpp"

// The subnet administrator's searches, one for each kind of record.
namespace softhca::daemon::subnet {

struct Query {
    Bytes wanted;                  ///< a record with the values to match
    std::uint64_t components = 0;  ///< the ComponentMask: a bit for each field to match

    bool has(std::size_t component) const { return (components >> component & 1) != 0; }
};

/// A record is padded to a multiple of 8 bytes.
using Record = std::vector<std::uint8_t>;
/// Empty if the query has a component that cannot be searched by.
using Records = std::optional<std::vector<Record>>;

Records node_records(const Model& model, const Query& query);
Records port_records(const Model& model, const Query& query);
Records manager_records(const Model& model, const Query& query);
Records path_records(const Model& model, const Query& query);

}  // namespace softhca::daemon::subnet
