#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

// The two forms of iproute2's output, to the space.
namespace softhca::stand_ins {

struct Field {
    const char* key;
    std::variant<unsigned, std::string> value;
    bool is_in_text = true;  ///< JSON has them all
};

/// One device or link.
struct Entry {
    std::string heading;  ///< of the text
    std::vector<Field> fields;
    std::optional<std::vector<std::string>> capabilities;
};

std::string as_text(const std::vector<Entry>& entries, bool is_one_line);
std::string as_json(const std::vector<Entry>& entries, bool is_pretty);

}  // namespace softhca::stand_ins
