#pragma once

#include <string>
#include <vector>

namespace softhca::fabric {

/// One row of `softhca help TOPIC`: something that a user can write, and what it means. Parsers
/// make these from their own tables, so the help lists exactly what they accept.
struct HelpEntry {
    std::string syntax;
    std::string meaning;
};

/// The kinds of a fault spec, each with the keys that it takes.
std::vector<HelpEntry> fault_kind_help();
std::vector<HelpEntry> fault_key_help();

}  // namespace softhca::fabric
