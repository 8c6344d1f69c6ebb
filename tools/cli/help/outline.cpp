#include "tools/cli/help/outline.hpp"

#include <sstream>

namespace softhca::cli {

std::string Outline::verb_names(std::string_view separator) const {
    std::string names;
    for (const Verb& verb : verbs) names.append(names.empty() ? "" : separator).append(verb.name);
    return names;
}

Offer::Offer(std::string_view synopsis) {
    constexpr std::string_view literal = "abcdefghijklmnopqrstuvwxyz0123456789-:";
    std::istringstream alternatives{std::string(synopsis)};
    for (std::string one; std::getline(alternatives >> std::ws, one, '|');) {
        has_files |= one == "FILE";
        has_folders |= one == "DIR";
        const std::string word = one.substr(0, one.find_first_not_of(literal));
        if (!word.empty()) words.append(words.empty() ? "" : " ").append(word);
    }
}

}  // namespace softhca::cli
