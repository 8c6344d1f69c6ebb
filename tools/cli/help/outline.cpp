#include "tools/cli/help/outline.hpp"

#include "fabric/config/tokens.hpp"

namespace softhca::cli {

Completions::Completions(std::string_view synopsis) {
    constexpr std::string_view literal = "abcdefghijklmnopqrstuvwxyz0123456789-:";
    for (const std::string_view one : fabric::tokens::split(synopsis, "|")) {
        has_files |= one == "FILE";
        has_folders |= one == "DIR";
        const std::string_view word = one.substr(0, one.find_first_not_of(literal));
        if (!word.empty()) words.append(words.empty() ? "" : " ").append(word);
    }
}

}  // namespace softhca::cli
