#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

// The text and JSON formats of iproute2's `rdma`, with exactly its spacing.
namespace softhca::compat {

struct Field {
    const char* key;
    std::variant<unsigned, std::string> value;
    bool is_in_text = true;  ///< JSON shows every field
};

/// One device or link.
struct Entry {
    std::string heading;  ///< starts the entry's line of text
    std::vector<Field> fields;
    std::optional<std::vector<std::string>> capabilities;
};

std::string as_text(const std::vector<Entry>& entries, bool is_one_line);
std::string as_json(const std::vector<Entry>& entries, bool is_pretty);

}  // namespace softhca::compat
